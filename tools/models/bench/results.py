"""What a race measured, and the statistics of it.

A shared machine's speed drifts, so a ratio is the median of the rounds' ratios, and never the ratio
of two medians.
"""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tools.models.case import TOLERANCE
from tools.models.figure import Figure


@dataclass
class Entry:
    """One engine on one job."""

    ms: list[float] = field(default_factory=list)  # A figure for each round.
    error: float = 0
    start_ms: float = 0
    peak_bytes: int = 0
    setting: str = ""
    version: str = ""

    @property
    def median(self) -> float:
        return statistics.median(self.ms)

    @property
    def spread(self) -> float:
        """The rounds' interquartile range, as a share of their median."""
        low, high = np.percentile(self.ms, [25, 75])
        return float(high - low) / self.median


@dataclass(frozen=True)
class Race:
    """The first entry is the one on trial."""

    title: str
    flops: int
    entries: dict[str, Entry]
    refusals: list[str] = field(default_factory=list)  # Why each missing peer is missing.
    tolerance: float = TOLERANCE  # Of the entries' errors.
    # The rounds do different work, and a median would leave out the few that plan.
    by_means: bool = False

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Race":
        entries = {name: Entry(**entry) for name, entry in saved["entries"].items()}
        return Race(**saved | {"entries": entries})

    def ms(self, name: str) -> float:
        entry = self.entries[name]
        return statistics.fmean(entry.ms) if self.by_means else entry.median

    def rivals(self) -> list[str]:
        return list(self.entries)[1:]

    def speedups(self, rival: str) -> list[float]:
        ours = next(iter(self.entries.values()))
        return [theirs / ms for ms, theirs in zip(ours.ms, self.entries[rival].ms, strict=True)]

    def speedup(self, rival: str) -> float:
        if self.by_means:
            return self.ms(rival) / self.ms(next(iter(self.entries)))
        return statistics.median(self.speedups(rival))

    def fastest_rival(self) -> str:
        return min(self.rivals(), key=self.speedup)

    def lead(self) -> float:
        return self.speedup(self.fastest_rival())

    def gflops(self, name: str) -> float:
        return self.flops / self.entries[name].median / 1e6


def at_least(what: str, speedup: float, target: float) -> Figure:
    return Figure(speedup >= target, f"{what}: {speedup:.2f}x (target {target}x)")


def for_all(text: str, misses: Sequence[str]) -> Figure:
    return Figure(not misses, f"{text}, but not on {'; '.join(misses)}" if misses else text)


def overall(what: str, speedups: Iterable[float], *, mean: float, least: float) -> Figure:
    values = list(speedups)
    got_mean, got_least = statistics.geometric_mean(values), min(values)
    target = f" (target {mean}x)" if mean else ""
    text = f"{what}: geometric mean {got_mean:.3f}x{target}, lowest {got_least:.3f}x"
    return Figure(got_mean >= mean and got_least >= least, f"{text} (target {least}x)")
