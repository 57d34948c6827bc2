"""The benchmark's rows for the wide set, with a repeated input and with fresh ones."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tools.models.bench import report
from tools.models.bench.job import Job
from tools.models.bench.meet import Meet
from tools.models.bench.process import BRAID, OPENVINO, ORT, TITLES
from tools.models.bench.results import Race, for_all, overall
from tools.models.bench.track import entrants
from tools.models.bench.workloads import Workshop
from tools.models.braid import BraidError
from tools.models.figure import Figure
from tools.models.wide.catalog import MODELS, Model

ROWS = {f"w-{name}": model for name, model in MODELS.items()}
INPUTS = REPEATED, FRESH = "repeated", "fresh"
MEAN_SPEEDUP, LEAST_SPEEDUP = 1.4, 1.0

_BRAID, _ORT = TITLES[BRAID], TITLES[ORT]
_MOST_REQUESTS_IN_A_TURN = 8


def fresh_title(title: str) -> str:
    return f"{title}, fresh"


def _repeated(meet: Meet, model: Model, job: Job, peers: Sequence[str]) -> Race:
    field = entrants(job, [BRAID, *peers])
    race = meet.track.race(model.title, field, model.distance, optional=[TITLES[OPENVINO]])
    return replace(race, tolerance=model.tolerance)


def _fresh(meet: Meet, model: Model, job: Job) -> Race:
    """After one usual request, both engines get the same new ones. Only the runs are timed."""
    track = meet.track
    with track.start(BRAID, job) as ours, track.start(ORT, job) as theirs:
        count = int(np.clip(1000 * track.seconds / theirs.turn(0), 1, _MOST_REQUESTS_IN_A_TURN))

        def requests(index: int, folder: Path) -> list[dict[str, str]]:
            rng = np.random.default_rng(np.random.SeedSequence(meet.seed, spawn_key=[index]))
            return [Workshop(folder).save(model.draw(rng, fresh=True)) for _ in range(count)]

        workers = {_BRAID: ours, _ORT: theirs}
        race = track.serve(fresh_title(model.title), workers, requests, model.distance)
    return replace(race, tolerance=model.tolerance)


def _verdicts(what: str, races: Sequence[Race], mean: float) -> Iterator[Figure]:
    if not (races := [race for race in races if race.rivals()]):
        return
    print(report.summary(f"The wide set {what}", races))
    leads = (race.lead() for race in races)
    yield overall(f"the wide set ({len(races)}) {what}", leads, mean=mean, least=LEAST_SPEEDUP)
    if with_ort := [race for race in races if _ORT in race.entries]:
        above = [r for r in with_ort if r.entries[_BRAID].peak_bytes > r.entries[_ORT].peak_bytes]
        yield for_all(f"peak memory at most {_ORT}'s", [race.title for race in above])


def verdicts(repeated: Sequence[Race], fresh: Sequence[Race]) -> Iterator[Figure]:
    """Also prints each set's summary."""
    yield from _verdicts("against the faster peer", repeated, MEAN_SPEEDUP)
    yield from _verdicts(f"on fresh inputs against {_ORT}", fresh, 0)


def measure(
    meet: Meet, models: Sequence[Model], peers: Sequence[str], inputs: Sequence[str]
) -> list[Figure]:
    """PyTorch takes no part. If a model fails, the rest go on."""
    peers, failures = [peer for peer in peers if peer in (ORT, OPENVINO)], []
    for model in models:
        try:
            job = meet.workshop.job_of(model.file(), model.usual_request())
            if REPEATED in inputs:
                meet.record(_repeated(meet, model, job, peers), meet.wide_races)
            if FRESH in inputs and ORT in peers:
                meet.record(_fresh(meet, model, job), meet.fresh_races)
        except BraidError as failure:
            failures.append(Figure(False, f"{model.title}: {failure}"))
    return [*failures, *verdicts(meet.wide_races, meet.fresh_races)]
