"""Prints races as tables."""

import textwrap
from collections.abc import Sequence

from tools.models.bench.results import Race
from tools.models.case import TOLERANCE
from tools.models.figure import Figure

_HEADINGS = "ms", "spread", "speed-up (range)", "of peak", "MiB", "error"
_REFUSAL_WIDTH = 400


def _ms(ms: float) -> str:
    return f"{ms:.3f}" if ms < 10 else f"{ms:.1f}"


def table(race: Race, peak_gflops: float) -> str:
    """A speed-up is that of the first entry over the row's."""
    lines = [_row(race.title, _HEADINGS, f"{race.flops / 1e9:.3g} GFLOP" if race.flops else "")]
    for name, entry in race.entries.items():
        speedup = ""
        if name in race.rivals():
            rounds = race.speedups(name)
            speedup = f"{race.speedup(name):.2f}x ({min(rounds):.2f} to {max(rounds):.2f})"
        cells = (
            _ms(race.ms(name)),
            f"{entry.spread:.0%}",
            speedup,
            f"{race.gflops(name) / peak_gflops:.0%}" if race.flops else "",
            f"{entry.peak_bytes / 2**20:.0f}",
            f"{entry.error:.1e}",
        )
        lines.append(_row(f"  {name}", cells, entry.setting))
    lines += (f"  {textwrap.shorten(refusal, _REFUSAL_WIDTH)}" for refusal in race.refusals)
    return "\n".join(lines) + "\n"


def summary(title: str, races: Sequence[Race]) -> str:
    """A line for each race, the lowest lead first, with each engine's time and peak memory."""
    names = list(dict.fromkeys(name for race in races for name in race.entries))
    lines = [f"{title:<52}{'speed-up':>9}{''.join(f'{name:>21}' for name in names)}"]
    for race in sorted(races, key=Race.lead):
        cells = dict.fromkeys(names, "")
        for name, entry in race.entries.items():
            memory = f"{entry.peak_bytes / 2**20:>5.0f} MiB" if entry.peak_bytes else ""
            cells[name] = f"{_ms(race.ms(name))} ms{memory}"
        times = "".join(f"{cell:>21}" for cell in cells.values())
        lines.append(f"  {race.title:<50}{race.lead():>8.2f}x{times}")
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
    most = {race.title: race.tolerance for race in races}
    wrong = [f"{name} on {title}" for (title, name), e in errors.items() if not e <= most[title]]
    text = f"outputs within {TOLERANCE:.0e} of the reference's range"
    if others := [f"{title}: {limit:.0e}" for title, limit in most.items() if limit != TOLERANCE]:
        text += f" ({'; '.join(others)})"
    if rounded:
        text += f"; Braid's in {precision} within {max(rounded):.1e}"
    return Figure(not wrong, f"{text}, but not {', '.join(wrong)}" if wrong else text)
