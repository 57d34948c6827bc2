"""Notices other work on the benchmark's cores. It hurts engines that spin, and skews ratios."""

import os
import time
from pathlib import Path

from tools.models.figure import Figure

_MOST_SHARE = 0.05


def _others_seconds() -> float:
    """The cores' busy time so far, less that of this process and its finished children."""
    cores = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    rows = (line.split() for line in Path("/proc/stat").read_text().splitlines())
    # User, nice and system time, and what a hypervisor stole.
    ticks = sum(int(row[column]) for row in rows if row[0] in cores for column in (1, 2, 3, 8))
    return ticks / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


class Watch:
    def __init__(self) -> None:
        self._start, self._others = time.monotonic(), _others_seconds()

    def verdict(self) -> Figure:
        """Every worker must have ended."""
        available = (time.monotonic() - self._start) * len(os.sched_getaffinity(0))
        share = max(_others_seconds() - self._others, 0) / available
        text = f"other processes took {share:.0%} of the cores (at most {_MOST_SHARE:.0%})"
        return Figure(share <= _MOST_SHARE, text)
