"""How close a quantized model's outputs stay to the float32 model's."""

from collections.abc import Sequence

import numpy as np

from tools.harness.arrays import Array


def rms_error(actual: Sequence[Array], expected: Sequence[Array]) -> float:
    """The RMS difference over all the outputs together, as a share of their own RMS.

    A missing output, a wrong shape or a NaN gives an infinite one.
    """
    if [a.shape for a in actual] != [e.shape for e in expected]:
        return np.inf
    pairs = zip(actual, expected, strict=True)
    with np.errstate(all="ignore"):
        noise = sum(np.square(a - e, dtype=np.float64).sum() for a, e in pairs)
        signal = sum(np.square(e, dtype=np.float64).sum() for e in expected)
        return float(np.nan_to_num(np.sqrt(noise / signal), nan=np.inf, posinf=np.inf))


def least_cosine(actual: Sequence[Array], expected: Sequence[Array], masks: Array) -> float:
    """Between sentences' embeddings, each the mean of the hidden states that its mask keeps."""

    def directions(states: Sequence[Array]) -> Array:
        kept = np.where(masks[..., np.newaxis], np.array(states, np.float64), 0).sum(-2)
        return np.asarray(kept / np.linalg.norm(kept, axis=-1, keepdims=True))

    return float((directions(actual) * directions(expected)).sum(-1).min())
