"""Times an engine that Python drives."""

import time
from collections.abc import Callable


def run_times_ms(run: Callable[[], object], seconds: float, least_runs: int = 1) -> list[float]:
    """Repeats `run` for about that long, and returns each call's time."""
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < least_runs:
        run()
        times.append(1000 * (time.perf_counter() - start))
    return times
