"""Inputs for the models. None has the shape that its model was exported with."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import transformers

from tools.harness.arrays import Array, Inputs
from tools.models.zoo import engines, files

SENTENCES = (
    "A compiler that plans its memory ahead of time never has to allocate while it runs.",
    "Short one.",
    "The ferry left the harbour at dawn, and reached the island by noon.",
)
PROMPT = "The first steam engines were built to pump water out of mines, but"
STORY = (
    "The ferry left the harbour in the morning, and the people on the island came down to meet "
    "it, carrying baskets of fish, bread and apples and singing an old song about the sea."
)

_VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# "The ferry left the harbor in the morning, and the people on the island came down to meet it.
# They carried baskets of fish, and bread, and apples, and they sang a song about the sea."
_PHONEMES = (
    "ðə fˈɛɹi lˈɛft ðə hˈɑːɹbɚ ɪnðə mˈɔːɹnɪŋ, ænd ðə pˈiːpəl ɔnðɪ ˈaɪlənd kˈeɪm dˈaʊn tə mˈiːt ɪt. "  # noqa: RUF001
    "ðeɪ kˈæɹid bˈæskɪts ʌv fˈɪʃ, ænd bɹˈɛd, ænd ˈæpəlz, ænd ðeɪ sˈæŋ ɐ sˈɔŋ ɐbˌaʊt ðə sˈiː."  # noqa: RUF001
)


def tokens(repository: str, *texts: str) -> Inputs:
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    batch = tokenizer(list(texts), padding=len(texts) > 1, return_tensors="np")
    return {name: np.asarray(value, np.int64) for name, value in batch.items()}


def images(count: int, height: int, width: int) -> Array:
    """Noise at several scales, since white noise looks the same everywhere."""
    rng = np.random.default_rng(0)
    pixels = np.zeros((count, 3, height, width))
    for cell in (1, 8, 32, 128):
        noise = rng.standard_normal((count, 3, height // cell + 1, width // cell + 1))
        pixels += noise.repeat(cell, 2).repeat(cell, 3)[..., :height, :width]
    return np.asarray(pixels / pixels.std(), np.float32)


def voice() -> Path:
    return files.published(*_VOICE)


def _voice_settings() -> dict[str, Any]:
    return dict(json.loads(files.published(_VOICE[0], f"{_VOICE[1]}.json").read_bytes()))


def phonemes() -> Inputs:
    """For the voice, with both of its noise scales at zero."""
    table = _voice_settings()["phoneme_id_map"]
    ids = [number for symbol in "_".join(f"^{_PHONEMES}$") for number in table[symbol]]
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array([0, 1, 0], np.float32),
    }


def speech(repository: str) -> Inputs:
    """The spectrogram of the voice, as ONNX Runtime speaks it."""
    audio = engines.reference(voice())(phonemes())["output"].ravel()
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(repository)
    step = _voice_settings()["audio"]["sample_rate"] / extractor.sampling_rate
    resampled = np.interp(np.arange(0, len(audio), step), np.arange(len(audio)), audio)
    return dict(extractor(resampled, sampling_rate=extractor.sampling_rate, return_tensors="np"))
