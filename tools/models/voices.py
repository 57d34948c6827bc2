"""The published models of text to speech, and their inputs."""

import functools
import json
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

from tools.harness.arrays import Inputs

# "The ferry left the harbor in the morning, and the people on the island came down to meet it.
# They carried baskets of fish, and bread, and apples, and they sang a song about the sea."
PHONEMES = (
    "ðə fˈɛɹi lˈɛft ðə hˈɑːɹbɚ ɪnðə mˈɔːɹnɪŋ, ænd ðə pˈiːpəl ɔnðɪ ˈaɪlənd kˈeɪm dˈaʊn tə mˈiːt ɪt. "  # noqa: RUF001
    "ðeɪ kˈæɹid bˈæskɪts ʌv fˈɪʃ, ænd bɹˈɛd, ænd ˈæpəlz, ænd ðeɪ sˈæŋ ɐ sˈɔŋ ɐbˌaʊt ðə sˈiː."  # noqa: RUF001
)
SHORT_PHONEMES = "ðə fˈɛɹi lˈɛft ðə hˈɑːɹbɚ."  # noqa: RUF001

_PIPER = "rhasspy/piper-voices"
_PIPER_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"


def _json(repository: str, name: str) -> dict[str, Any]:
    return dict(json.loads(Path(hf_hub_download(repository, name)).read_bytes()))


def piper() -> Path:
    return Path(hf_hub_download(_PIPER, _PIPER_VOICE))


@functools.cache
def piper_settings() -> dict[str, Any]:
    return _json(_PIPER, f"{_PIPER_VOICE}.json")


def piper_inputs(phonemes: str = PHONEMES) -> Inputs:
    """Both noise scales are zero, so that a text always gives one waveform."""
    table = piper_settings()["phoneme_id_map"]
    ids = [number for symbol in "_".join(f"^{phonemes}$") for number in table[symbol]]
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array([0, 1, 0], np.float32),
    }


def kokoro() -> Path:
    return Path(hf_hub_download(_KOKORO, "onnx/model.onnx"))


@functools.cache
def _kokoro_vocabulary() -> dict[str, int]:
    return dict(_json(_KOKORO, "tokenizer.json")["model"]["vocab"])


def kokoro_inputs(phonemes: str = SHORT_PHONEMES) -> Inputs:
    """With a seeded style in place of a voice."""
    ids = [_kokoro_vocabulary()[symbol] for symbol in phonemes]
    return {
        "input_ids": np.array([[0, *ids, 0]], np.int64),
        "style": np.random.default_rng(0).normal(0, 0.05, (1, 256)).astype(np.float32),
        "speed": np.ones(1, np.float32),
    }
