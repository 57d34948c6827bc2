"""The published ONNX export of all-MiniLM-L6-v2, and padded batches of tokens for it."""

import numpy as np
from huggingface_hub import hf_hub_download

from tools.harness.arrays import Inputs
from tools.models.case import Case

# From BERT's uncased vocabulary.
_PAD, _CLS, _SEP, _FIRST_WORD, _VOCABULARY = 0, 101, 102, 1000, 30522


def _batch(rng: np.random.Generator, lengths: list[int], width: int) -> Inputs:
    length = np.array(lengths)[:, np.newaxis]
    position = np.arange(width)
    mask = position < length
    ids = rng.integers(_FIRST_WORD, _VOCABULARY, mask.shape)
    ids = np.select([position == 0, position == length - 1, ~mask], [_CLS, _SEP, _PAD], ids)
    return {
        "input_ids": ids.astype(np.int64),
        "attention_mask": mask.astype(np.int64),
        "token_type_ids": (mask & (position >= length // 2)).astype(np.int64),
    }


def write(case: Case) -> None:
    # A link, so that Braid loads the file as users have it: itself a link into the hub's cache.
    case.model.symlink_to(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    rng = np.random.default_rng(0)
    case.record(
        [
            _batch(rng, [13], 16),
            _batch(rng, [111], 128),
            _batch(rng, [128, 3, 17, 40, 64, 65, 99, 127], 128),
        ]
    )
