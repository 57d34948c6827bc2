"""Draws requests. `fresh` ones vary in size, and the rest have the model's usual size."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.random import Generator

from tools.harness import reference
from tools.harness.arrays import Inputs
from tools.models import voices
from tools.models.wide import clicks, pixels

_WORDS = 1000, 30522  # Ids that are words for BERT, GPT-2, SmolLM2 and Whisper.
_WHISPER_FEATURES, _WHISPER_POSITIONS = (80, 3000), 1500


class Draw(Protocol):
    def __call__(self, rng: Generator, /, *, fresh: bool) -> Inputs: ...


def _extent(rng: Generator, usual: int, fresh: bool, step: int = 1) -> int:
    """A fresh one is a multiple of `step`, from half of the usual one to one and a half."""
    units = usual // step
    return step * int(rng.integers(-(-units // 2), units * 3 // 2 + 1)) if fresh else usual


def images(size: int, batch: int = 1, step: int = 1) -> Draw:
    def draw(rng: Generator, *, fresh: bool) -> Inputs:
        height, width = (_extent(rng, size, fresh, step) for _ in range(2))
        return {"image": pixels.noise(rng, _extent(rng, batch, fresh), height, width)}

    return draw


def batches(size: int) -> Draw:
    """For a model that takes one size of image."""

    def draw(rng: Generator, *, fresh: bool) -> Inputs:
        return {"image": pixels.noise(rng, int(rng.integers(1, 4)) if fresh else 1, size, size)}

    return draw


def scenes(size: int, step: int = 1) -> Draw:
    def draw(rng: Generator, *, fresh: bool) -> Inputs:
        return {"image": pixels.scene(rng, *(_extent(rng, size, fresh, step) for _ in range(2)))}

    return draw


def tokens(rng: Generator, batch: int, length: int) -> Inputs:
    """No row is padded, so an engine that skipped padding would gain nothing."""
    ids = rng.integers(*_WORDS, (batch, length), np.int64)
    mask, types = np.ones_like(ids), np.zeros_like(ids)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}


def passage(rng: Generator, *, fresh: bool) -> Inputs:
    return tokens(rng, 1, _extent(rng, 128, fresh))


def _kv_cache(rng: Generator, prefix: str, layers: int, heads: int, length: int) -> Inputs:
    names = (f"{prefix}.{layer}.{part}" for layer in range(layers) for part in ("key", "value"))
    return {name: rng.standard_normal((1, heads, length, 64), np.float32) for name in names}


def decoder_token(file: Callable[[], Path], layers: int, heads: int) -> Draw:
    """The KV cache is a prefix of one that the model computed. With noise for keys, attention is so
    ill-conditioned that two right engines disagree."""
    usual = 128

    def request(rng: Generator, past: int, count: int) -> Inputs:
        return {
            "input_ids": rng.integers(*_WORDS, (1, count)),
            "attention_mask": np.ones((1, past + count), np.int64),
            "position_ids": np.arange(past, past + count)[np.newaxis],
        }

    @functools.cache
    def longest() -> Inputs:
        rng = np.random.default_rng(0)
        empty = _kv_cache(rng, "past_key_values", layers, heads, 0)
        outputs = reference.load(file())(request(rng, 0, 2 * usual) | empty)
        return {name: outputs[name.replace("past_key_values", "present")] for name in empty}

    def draw(rng: Generator, *, fresh: bool) -> Inputs:
        past = _extent(rng, usual, fresh)
        cache = {name: whole[:, :, :past].copy() for name, whole in longest().items()}
        return request(rng, past, 1) | cache

    return draw


def whisper_token(rng: Generator, *, fresh: bool) -> Inputs:
    own = _kv_cache(rng, "past_key_values", 4, 6, _extent(rng, 64, fresh))
    encoder = _kv_cache(rng, "encoder", 4, 6, _WHISPER_POSITIONS)
    return {"input_ids": rng.integers(*_WORDS, (1, 1))} | own | encoder


def spectrogram(rng: Generator, *, fresh: bool) -> Inputs:
    """Whisper always takes 30 seconds, so only the batch varies."""
    shape = int(rng.integers(1, 3)) if fresh else 1, *_WHISPER_FEATURES
    return {"input_features": rng.uniform(-1, 1, shape).astype(np.float32)}


def audio(rng: Generator, *, fresh: bool) -> Inputs:
    return {"audio": rng.standard_normal((1, _extent(rng, 5 * 16_000, fresh)), np.float32)}


def frames(rng: Generator, *, fresh: bool) -> Inputs:
    return {"frames": rng.standard_normal((1, _extent(rng, 500, fresh), 128), np.float32)}


def speech(encode: Callable[[str], Inputs], phonemes: int) -> Draw:
    def draw(rng: Generator, *, fresh: bool) -> Inputs:
        count = _extent(rng, phonemes, fresh)
        start = rng.integers(len(voices.PHONEMES) - count) if fresh else 0
        return encode(voices.PHONEMES[start : start + count])

    return draw


def ragged_bags(rng: Generator, *, fresh: bool) -> Inputs:
    return clicks.ragged(rng, _extent(rng, 128, fresh))


def fixed_bags(rng: Generator, *, fresh: bool) -> Inputs:
    return clicks.fixed(rng, _extent(rng, 128, fresh))
