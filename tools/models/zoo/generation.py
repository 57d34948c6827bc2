"""Greedy decoding, in which an engine sees no token, key or value but its own."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tools.harness.arrays import Array, Inputs
from tools.models.zoo import engines
from tools.models.zoo.engines import Engine, Outputs

_PAST, _PRESENT = "past_key_values", "present"


def next_ids(outputs: Outputs) -> Array:
    return np.asarray(outputs["logits"][:, -1:].argmax(-1), np.int64)


def decode(engine: Engine, path: Path, prompt: Array, source: Inputs) -> Iterator[Outputs]:
    """Yields every step's outputs, without end. `source` is what an encoder gave, if any."""
    model = engine(path)
    declared = {i.name: i.type.tensor_type.shape.dim for i in engines.interface(path).input}
    cache = {
        name: np.zeros((len(prompt), dims[1].dim_value, 0, dims[3].dim_value), np.float32)
        for name, dims in declared.items()
        if name.startswith(_PAST)
    }
    ids, past = prompt, 0
    while True:
        total = past + ids.shape[1]
        offered = {
            "input_ids": ids,
            "attention_mask": np.ones((len(ids), total), np.int64),
            "position_ids": np.broadcast_to(np.arange(past, total, dtype=np.int64), ids.shape),
        }
        offered |= cache | source
        outputs = model({name: offered[name] for name in declared})
        yield outputs
        cache = {name: outputs[name.replace(_PAST, _PRESENT)] for name in cache}
        ids, past = next_ids(outputs), total
