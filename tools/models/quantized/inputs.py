"""Realistic inputs. In each set, the first axis of every array counts the requests."""

from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from tools.harness.arrays import Array, Inputs

MINILM = "Xenova/all-MiniLM-L6-v2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

_LENGTH, _PASSAGES = 128, 12
_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _sentences() -> list[str]:
    return Path(__file__).with_name("sentences.txt").read_text().splitlines()


def _tokenizer(repository: str) -> Tokenizer:
    return Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))


def _encoded(texts: list[str]) -> Inputs:
    """MiniLM has BERT's vocabulary, so these serve both."""
    tokenizer = _tokenizer(MINILM)
    tokenizer.enable_truncation(_LENGTH)
    tokenizer.enable_padding(length=_LENGTH)
    rows = [tokenizer.encode(text) for text in texts]
    ids = np.array([[row.ids] for row in rows], np.int64)
    mask = np.array([[row.attention_mask] for row in rows], np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def sentences() -> Inputs:
    """One padded sentence in each request."""
    return _encoded(_sentences())


def passages() -> Inputs:
    """No request is padded, so an engine that skipped padding would gain nothing."""
    lines = _sentences()
    starts = range(0, len(lines), len(lines) // _PASSAGES)
    return _encoded([" ".join(lines[start:] + lines[:start]) for start in starts])


def text() -> Inputs:
    """All the sentences as one request to SmolLM2."""
    ids = _tokenizer(SMOLLM2).encode(" ".join(_sentences())).ids
    return {"input_ids": np.array([[ids]], np.int64)}


def photos(count: int, size: int, seed: int) -> Inputs:
    """Random square crops of scikit-learn's two photographs, normalized as for ImageNet."""
    from PIL import Image
    from sklearn.datasets import load_sample_images

    rng, originals = np.random.default_rng(seed), load_sample_images().images

    def crop(pixels: Array) -> Array:
        height, width, _ = pixels.shape
        side = rng.integers(height // 3, height)
        top, left = rng.integers(height - side), rng.integers(width - side)
        square = Image.fromarray(pixels[top : top + side, left : left + side])
        return np.asarray(square.resize((size, size))) / 255

    crops = np.array([[crop(originals[index % len(originals)])] for index in range(count)])
    normal = (crops - _IMAGENET_MEAN) / _IMAGENET_DEVIATION
    return {"image": np.ascontiguousarray(np.moveaxis(normal, -1, 2), np.float32)}
