"""Inputs for the models. None has the shape that its model was exported with."""

import numpy as np
import transformers

from tools.harness.arrays import Array, Inputs
from tools.models import voices
from tools.models.wide import pixels
from tools.models.zoo import engines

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


def tokens(repository: str, *texts: str) -> Inputs:
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    batch = tokenizer(list(texts), padding=len(texts) > 1, return_tensors="np")
    return {name: np.asarray(value, np.int64) for name, value in batch.items()}


def images(count: int, height: int, width: int) -> Array:
    return pixels.noise(np.random.default_rng(0), count, height, width)


def speech(repository: str) -> Inputs:
    """The spectrogram of the voice, as ONNX Runtime speaks it."""
    audio = engines.reference(voices.piper())(voices.piper_inputs())["output"].ravel()
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(repository)
    step = voices.piper_settings()["audio"]["sample_rate"] / extractor.sampling_rate
    resampled = np.interp(np.arange(0, len(audio), step), np.arange(len(audio)), audio)
    return dict(extractor(resampled, sampling_rate=extractor.sampling_rate, return_tensors="np"))
