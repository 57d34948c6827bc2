"""One run of the benchmark: it prints each race as it ends, and keeps them for the files."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tools.models.bench import report
from tools.models.bench.results import Race
from tools.models.bench.track import Entrant, Track
from tools.models.bench.workloads import Model, Workshop


@dataclass(frozen=True)
class Meet:
    track: Track
    workshop: Workshop
    peak_gflops: float
    models: Sequence[Model]
    command: Path | None  # A build of `braid`, for tuning.
    tune_seconds: float
    seed: int  # Draws fresh inputs, and the matmuls' shapes.
    races: list[Race] = field(default_factory=list)
    wide_races: list[Race] = field(default_factory=list)
    fresh_races: list[Race] = field(default_factory=list)
    # Their errors are against the float32 model, and their entrants differ.
    quantized_races: list[Race] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # Figures that have no target.

    def record(self, race: Race, among: list[Race] | None = None) -> Race:
        (self.races if among is None else among).append(race)
        print(report.table(race, self.peak_gflops))
        return race

    def race(self, title: str, entrants: dict[str, Entrant]) -> Race:
        return self.record(self.track.race(title, entrants))
