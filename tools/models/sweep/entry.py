"""What the sweep knows about operators, and the cases that follow from it."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import DTypeLike

from tools.models.sweep.graph import F32, Graph


@dataclass(frozen=True)
class Entry:
    """One form of some operators. Each is timed at both sizes, in each type and layout."""

    ops: str  # With spaces between.
    form: str
    build: Callable[[Graph], None]
    types: Sequence[DTypeLike] = (F32,)
    _: KW_ONLY
    nhwc: bool = False  # Also times the first type channels-last.
    opset: int = 21
    steps: int = 0  # How far an integer output may be off, where rounding decides it.
    tolerance: float = 0  # Of float outputs, where it is not their type's.
    is_random: bool = False  # Only the outputs' mean and deviation are compared.


@dataclass(frozen=True)
class Untimed:
    """Operators that cannot be timed beside ONNX Runtime."""

    ops: str
    reason: str


@dataclass(frozen=True)
class Case:
    entry: Entry
    op: str
    dtype: DTypeLike
    nhwc: bool
    large: bool

    @property
    def title(self) -> str:
        words = self.op, self.entry.form, np.dtype(self.dtype).name, "NHWC" if self.nhwc else ""
        return ", ".join(filter(None, (*words, "large" if self.large else "small")))

    def graph(self, seed: int) -> Graph:
        """Depends on nothing but the seed and the title, so that a filter changes no shape."""
        graph = Graph(
            self.op,
            self.dtype,
            opset=self.entry.opset,
            large=self.large,
            nhwc=self.nhwc,
            seed=f"{seed} {self.title}",
        )
        self.entry.build(graph)
        return graph


def cases(entry: Entry) -> Iterator[Case]:
    kinds = [(dtype, False) for dtype in entry.types] + [(entry.types[0], True)] * entry.nhwc
    for op, (dtype, nhwc), large in itertools.product(entry.ops.split(), kinds, (False, True)):
        yield Case(entry, op, dtype, nhwc, large)
