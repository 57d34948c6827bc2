"""Arrays, and the distance between results. Every engine's environment has what this imports."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Inputs = dict[str, Array]
Shape = tuple[int, ...]

# What an error is a share of, given the expected output.
Scale = Callable[[Array], float]


def value_range(expected: Array) -> float:
    return float(np.ptp(expected))


def magnitude(expected: Array) -> float:
    return float(np.abs(expected).max())


def absolute(_expected: Array) -> float:
    return 1


def error(actual: Sequence[Array], expected: Sequence[Array], scale: Scale = value_range) -> float:
    """The largest error of any output, as a share of that output's scale.

    A missing output, a wrong shape or type, a NaN, or a scale of 0 gives an infinite one.
    """
    if [(a.shape, a.dtype) for a in actual] != [(e.shape, e.dtype) for e in expected]:
        return np.inf
    pairs = zip(actual, (e.astype(np.float64) for e in expected), strict=True)
    with np.errstate(all="ignore"):
        shares = [np.abs(a - e).max() / scale(e) for a, e in pairs]
    return float(np.nan_to_num(shares, nan=np.inf, posinf=np.inf).max())
