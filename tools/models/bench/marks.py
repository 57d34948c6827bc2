"""Holds Braid's results on quantized files to their targets, with the peers as the marks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tools.models.bench.process import BRAID, ORT, TITLES
from tools.models.bench.results import Race, for_all, overall
from tools.models.case import TOLERANCE
from tools.models.figure import Figure

EXACT_ORT = "ONNX Runtime, exact sums"

_BRAID, _ORT = TITLES[BRAID], TITLES[ORT]
_MEAN_SPEEDUP, _LEAST_SPEEDUP, _MOST_ERROR_RATIO = 1.5, 1.0, 1.1
_HEADINGS = "fair mark", "any peer", "MiB", "ORT's", "error", "ORT's", "ratio"


@dataclass(frozen=True)
class Standing:
    """A race in which Braid and at least one peer ran."""

    race: Race
    is_extra: bool = False  # It is shown, but no target covers it.

    def saturating(self) -> list[str]:
        """The peers with more error than Braid may have. Exact sums race only without VNNI."""
        entries = self.race.entries
        if EXACT_ORT not in entries:
            return []
        most = _MOST_ERROR_RATIO * entries[EXACT_ORT].error
        return [name for name in self.race.rivals() if entries[name].error > most]

    def fair_race(self) -> Race:
        unfair = self.saturating()
        entries = {name: e for name, e in self.race.entries.items() if name not in unfair}
        return replace(self.race, entries=entries)

    def fair_lead(self) -> float:
        return self.fair_race().lead()

    def mebibytes(self) -> tuple[float, float]:
        """Braid's peak, and ONNX Runtime's with its defaults."""
        ours, theirs = (self.race.entries[name].peak_bytes / 2**20 for name in (_BRAID, _ORT))
        return ours, theirs

    def errors(self) -> tuple[float, float]:
        """Braid's, and that of ONNX Runtime's exact sums."""
        entries = self.race.entries
        return entries[_BRAID].error, entries.get(EXACT_ORT, entries[_ORT]).error

    def error_ratio(self) -> float:
        """Errors within float32's tolerance count as equal, since their ratio is noise."""
        ours, theirs = (max(error, TOLERANCE) for error in self.errors())
        return ours / theirs


def _line(title: str, cells: Sequence[str]) -> str:
    return f"{title:<42}{''.join(cell.rjust(10) for cell in cells)}"


def summary(standings: Sequence[Standing]) -> str:
    lines = [_line("Braid's speed-up over the faster peer", _HEADINGS)]
    for standing in standings:
        race = standing.race
        cells = [f"{standing.fair_lead():.2f}x", f"{race.lead():.2f}x"]
        if _ORT in race.entries:
            cells += (f"{size:.0f}" for size in standing.mebibytes())
            cells += (f"{error:.2e}" for error in standing.errors())
            cells.append(f"{standing.error_ratio():.2f}x")
        lines.append(_line(f"  {race.title}{' (extra)' if standing.is_extra else ''}", cells))
    return "\n".join(lines) + "\n"


def notes(standings: Sequence[Standing]) -> Iterator[str]:
    for standing in standings:
        entries = standing.race.entries
        for name in standing.saturating():
            ratio = entries[name].error / entries[EXACT_ORT].error
            yield (
                f"{standing.race.title}: {name} is not a fair mark. Without VNNI its sums "
                f"saturate, and it has {ratio:.1f}x the error of exact ones"
            )
    counted = [standing for standing in standings if not standing.is_extra]
    if any(standing.saturating() for standing in counted):
        leads = (standing.race.lead() for standing in counted)
        what = "quantized models against the faster peer, even one that saturates"
        yield overall(what, leads, mean=_MEAN_SPEEDUP, least=_LEAST_SPEEDUP).text


def verdicts(standings: Sequence[Standing]) -> Iterator[Figure]:
    counted = [standing for standing in standings if not standing.is_extra]
    if counted:
        what = f"quantized models ({len(counted)}) against the faster fair peer"
        leads = (standing.fair_lead() for standing in counted)
        yield overall(what, leads, mean=_MEAN_SPEEDUP, least=_LEAST_SPEEDUP)
    if with_ort := [standing for standing in counted if _ORT in standing.race.entries]:
        sizes = {standing.race.title: standing.mebibytes() for standing in with_ort}
        yield for_all(
            f"peak memory at most {_ORT}'s",
            [title for title, (ours, theirs) in sizes.items() if ours > theirs],
        )
        yield for_all(
            f"error against the float32 model at most {_MOST_ERROR_RATIO}x {_ORT}'s",
            [s.race.title for s in with_ort if not s.error_ratio() <= _MOST_ERROR_RATIO],
        )
