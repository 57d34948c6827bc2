"""Prints races as tables."""

import textwrap
from collections.abc import Sequence

from tools.models.bench.results import Race
from tools.models.case import TOLERANCE
from tools.models.figure import Figure

_HEADINGS = "ms", "spread", "speed-up (range)", "of peak", "MiB", "error"
_REFUSAL_WIDTH = 400


def table(race: Race, peak_gflops: float) -> str:
    """A speed-up is that of the first entry over the row's."""
    lines = [_row(race.title, _HEADINGS, f"{race.flops / 1e9:.3g} GFLOP" if race.flops else "")]
    for name, entry in race.entries.items():
        speedup = ""
        if name in race.rivals():
            rounds = race.speedups(name)
            speedup = f"{race.speedup(name):.2f}x ({min(rounds):.2f} to {max(rounds):.2f})"
        cells = (
            f"{entry.median:.3f}" if entry.median < 10 else f"{entry.median:.1f}",
            f"{entry.spread:.0%}",
            speedup,
            f"{race.gflops(name) / peak_gflops:.0%}" if race.flops else "",
            f"{entry.peak_bytes / 2**20:.0f}",
            f"{entry.error:.1e}",
        )
        lines.append(_row(f"  {name}", cells, entry.setting))
    lines += (f"  {textwrap.shorten(refusal, _REFUSAL_WIDTH)}" for refusal in race.refusals)
    return "\n".join(lines) + "\n"


def _row(name: str, cells: Sequence[str], note: str) -> str:
    columns = (cell.rjust(width) for cell, width in zip(cells, (8, 7, 25, 8, 6, 8), strict=True))
    return f"{name:<34}{''.join(columns)}  {note}".rstrip()


def agreement(races: Sequence[Race], precision: str) -> Figure:
    """Below float32, Braid's error is for the reader to judge, if it is finite."""
    errors = {(r.title, name): e.error for r in races for name, e in r.entries.items()}
    rounded = [
        errors.pop(key)
        for key in list(errors)
        if precision != "fp32" and key[1].startswith("Braid") and errors[key] < float("inf")
    ]
    wrong = [f"{name} on {title}" for (title, name), e in errors.items() if not e <= TOLERANCE]
    text = f"outputs within {TOLERANCE:.0e} of the reference's range"
    if rounded:
        text += f"; Braid's in {precision} within {max(rounded):.1e}"
    return Figure(not wrong, f"{text}, but not {', '.join(wrong)}" if wrong else text)
