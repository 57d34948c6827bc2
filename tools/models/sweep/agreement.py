"""Holds Braid's outputs to ONNX Runtime's."""

from collections.abc import Sequence

import numpy as np

from tools.harness.arrays import Array
from tools.models.case import TOLERANCE
from tools.models.sweep.entry import Entry

_FLOAT16_TOLERANCE, _STANDARD_ERRORS = 4e-3, 6


def _distribution(actual: Array, expected: Array) -> str:
    most = _STANDARD_ERRORS * expected.std() * np.sqrt(2 / expected.size)
    for name, moment in (("mean", np.mean), ("deviation", np.std)):
        if not abs(moment(actual) - moment(expected)) <= most:
            return f"has the {name} {moment(actual):.3g}, not {moment(expected):.3g}"
    return ""


def _output(entry: Entry, actual: Array, expected: Array) -> str:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"is {actual.dtype} {actual.shape}, not {expected.dtype} {expected.shape}"
    ours, theirs = actual.astype(np.float64), expected.astype(np.float64)
    if entry.is_random:
        return _distribution(ours, theirs)
    most: float = entry.steps
    if expected.dtype.kind == "f":
        usual = _FLOAT16_TOLERANCE if expected.dtype == np.float16 else TOLERANCE
        most = (entry.tolerance or usual) * np.abs(theirs).max(initial=0)
    worst = np.abs(ours - theirs).max(initial=0)
    return "" if worst <= most else f"is off by {worst:.2g}, where {most:.2g} is allowed"


def fault(entry: Entry, actual: Sequence[Array], expected: Sequence[Array]) -> str:
    """Empty if they agree. A NaN never does, and no case has one."""
    if len(actual) != len(expected):
        return f"there are {len(actual)} outputs, not {len(expected)}"
    for index, pair in enumerate(zip(actual, expected, strict=True)):
        if text := _output(entry, *pair):
            return f"output {index} {text}"
    return ""
