"""Broadcast matmuls of seeded shapes, against the fastest of all the peers."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tools.harness.arrays import Shape, error
from tools.models.bench import graphs, report
from tools.models.bench.meet import Meet
from tools.models.bench.process import NUMPY, OPENVINO, ORT, TITLES, TORCH
from tools.models.bench.results import Race, overall
from tools.models.bench.series import Series
from tools.models.bench.workloads import Workshop
from tools.models.figure import Figure

LEAST_EXTENT = 16

_MOST_EXTENT, _MOST_BATCH_EXTENT, _DRAWN = 512, 48, 28
_FLOPS, _MOST_OUTPUTS = (4e6, 1e9), 2**22


@dataclass(frozen=True)
class MatMul:
    a: Shape
    b: Shape
    has_weights: bool = False  # The second operand is a constant.

    @property
    def outputs(self) -> int:
        batch = int(np.prod(np.broadcast_shapes(self.a[:-2], self.b[:-2])))
        return batch * self.a[-2] * self.b[-1]

    @property
    def flops(self) -> int:
        return 2 * self.outputs * self.a[-1]

    @property
    def title(self) -> str:
        shapes = f"{list(self.a)}x{list(self.b)}".replace(" ", "")
        return f"{shapes}, weights" if self.has_weights else shapes


_NAMED = (
    MatMul((48, 1, 24, 80), (1, 12, 80, 40)),
    MatMul((8, 12, 128, 64), (8, 12, 64, 128)),
    MatMul((64, 1, 32, 64), (1, 16, 64, 32)),
    MatMul((32, 128, 384), (384, 1536), has_weights=True),
)
_TINY_AND_THIN = (
    MatMul((4096, 8, 8), (4096, 8, 8)),
    MatMul((1, 8, 4, 1, 64), (1, 8, 1, 64, 1024)),
    MatMul((1, 2048), (2048, 2048), has_weights=True),
)


def _draw(rng: np.random.Generator) -> MatMul:
    """Extents are even on a logarithmic scale. Half of the matrices' are multiples of 8."""

    def between(least: int, most: int) -> int:
        return round(least * float((most / least) ** rng.random()))

    extents = (between(LEAST_EXTENT, _MOST_EXTENT) for _ in range(3))
    m, k, n = (extent - extent % 8 * int(rng.integers(2)) for extent in extents)
    left, right = [], []
    for _ in range(rng.integers(1, 4)):
        extent = between(2, _MOST_BATCH_EXTENT)
        in_left, in_right = ((extent, extent), (extent, 1), (1, extent))[rng.integers(3)]
        left.append(in_left)
        right.append(in_right)
    return MatMul((*left, m, k), (*right, k, n), has_weights=bool(rng.random() < 0.25))


def shapes(seed: int) -> list[MatMul]:
    rng, chosen = np.random.default_rng(seed), list(_NAMED)
    while len(chosen) < len(_NAMED) + _DRAWN:
        drawn = _draw(rng)
        if _FLOPS[0] <= drawn.flops <= _FLOPS[1] and drawn.outputs <= _MOST_OUTPUTS:
            chosen.append(drawn)
    return chosen


def _leads(meet: Meet, what: str, matmuls: Sequence[MatMul]) -> list[float]:
    """They are many and fast, so their turns are shorter. NumPy's output is the reference."""
    races: list[Race] = []
    track = replace(meet.track, seconds=meet.track.seconds / 5)
    with Series(track, [ORT, OPENVINO, TORCH, NUMPY]) as series:
        for matmul in matmuls:
            with tempfile.TemporaryDirectory() as folder:
                made = graphs.matmul(matmul.a, matmul.b, constant=matmul.has_weights)
                race, outputs = series.race(matmul.title, Workshop(Path(folder)).made(made))
            for name, entry in race.entries.items():
                # A peer's peak covers the earlier shapes too.
                entry.error, entry.peak_bytes = error(outputs[name], outputs[TITLES[NUMPY]]), 0
            races.append(replace(race, flops=matmul.flops))
    meet.races.extend(races)
    print(report.summary(what, races))
    return [race.lead() for race in races]


def broadcast(meet: Meet) -> Iterator[Figure]:
    what = f"broadcast matmuls of seed {meet.seed} against the fastest peer"
    yield overall(what, _leads(meet, "Broadcast matmuls", shapes(meet.seed)), mean=1.2, least=1.05)


def tiny_and_thin(meet: Meet) -> Iterator[Figure]:
    leads = _leads(meet, "Tiny and thin matmuls", _TINY_AND_THIN)
    yield overall("tiny and thin matmuls against the fastest peer", leads, mean=1.3, least=0.95)
