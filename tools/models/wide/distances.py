"""Distances for outputs that no two engines give element by element."""

from collections.abc import Callable, Sequence

import numpy as np

from tools.harness.arrays import Array

# From the actual outputs to the expected ones, as a share of their range.
Distance = Callable[[Sequence[Array], Sequence[Array]], float]

_UNMATCHED_SHARE = 0.05


def _detections(outputs: Sequence[Array], side: float) -> Array:
    boxes, scores, labels = outputs
    return np.column_stack([boxes / side, scores, labels])


def detections(actual: Sequence[Array], expected: Sequence[Array]) -> float:
    """Pairs each box, score and label with the nearest of the other side, in any order.

    Rounding may tip a box over a threshold, so the worst twentieth of them are left out.
    """
    if not len(actual[0]) or not len(expected[0]):
        return 0 if len(actual[0]) == len(expected[0]) else np.inf
    ours, theirs = (_detections(outputs, np.ptp(expected[0])) for outputs in (actual, expected))
    gaps = np.nan_to_num(np.abs(ours[:, np.newaxis] - theirs).max(-1), nan=np.inf)
    nearest = np.concatenate([gaps.min(0), gaps.min(1)])
    return float(np.quantile(nearest, 1 - _UNMATCHED_SHARE, method="lower"))


def lengths(actual: Sequence[Array], expected: Sequence[Array]) -> float:
    """For Kokoro, whose waveform can only be finite and as long. zoo/kokoro.py checks its parts."""
    alike = [a.shape for a in actual] == [e.shape for e in expected]
    return 0 if alike and all(np.isfinite(a).all() for a in actual) else np.inf
