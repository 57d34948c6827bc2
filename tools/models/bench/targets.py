"""The speed targets. Each function measures some, and yields their verdicts."""

import statistics
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tools.harness.arrays import error
from tools.models.bench import graphs
from tools.models.bench.job import Job
from tools.models.bench.meet import Meet
from tools.models.bench.process import BRAID, NUMPY, ORT, TITLES, TORCH
from tools.models.bench.results import Entry, Race, at_least, overall
from tools.models.bench.track import entrants
from tools.models.bench.workloads import MODELS
from tools.models.braid import Braid, BraidError
from tools.models.figure import Figure

Figures = Iterator[Figure]

_BRAID, _ORT = TITLES[BRAID], TITLES[ORT]
_ONE_STREAM = "Braid, 1 stream"
# The operands' shapes, and whether the second is a constant.
_MATMULS = (
    ([8, 12, 128, 64], [8, 12, 64, 128], False),
    ([64, 1, 32, 64], [1, 16, 64, 32], False),
    ([32, 128, 384], [384, 1536], True),
    ([4096, 8, 8], [4096, 8, 8], False),
    ([1, 8, 4, 1, 64], [1, 8, 1, 64, 1024], False),
    ([1, 2048], [2048, 2048], True),
)
_STEPS = _REQUESTS = 1000
_NODES, _PLANNING_ROUNDS = (10_000, 100_000), 3


def models(meet: Meet, peers: Sequence[str]) -> Figures:
    races = []
    for model in meet.models:
        job = meet.workshop.job(model)
        field = entrants(job, [BRAID, *peers], has_branches=model.has_branches)
        races.append(meet.race(model.title, field))
    if ORT in peers:
        yield overall(f"against {_ORT}", (r.speedup(_ORT) for r in races), mean=1.25, least=0.97)
    if peers:
        yield overall("against the fastest peer", (r.lead() for r in races), mean=1.1, least=0.95)


def _matmul(meet: Meet) -> Figures:
    leads = []
    for a, b, constant in _MATMULS:
        job = meet.workshop.made(graphs.matmul(a, b, constant=constant))
        title = f"{a}x{b}".replace(" ", "")
        leads.append(meet.race(title, entrants(job, [BRAID, ORT, TORCH, NUMPY])).lead())
    yield overall("broadcast matmul against the fastest peer", leads, mean=1.3, least=0.95)


def _branches(meet: Meet) -> Figures:
    job = meet.workshop.made(graphs.branches())
    field = entrants(job, [BRAID, ORT], has_branches=True)
    race = meet.race("16 branches", field | {_ONE_STREAM: (BRAID, [replace(job, streams=1)])})
    yield at_least(f"16 branches against {_ORT}'s better mode", race.speedup(_ORT), 2)
    yield at_least("16 branches against one stream", race.speedup(_ONE_STREAM), 1.4)


def _streams(meet: Meet) -> Figures:
    speedups = []
    for model in meet.models:
        job = meet.workshop.job(model)
        field = {_BRAID: (BRAID, [job]), _ONE_STREAM: (BRAID, [replace(job, streams=1)])}
        speedups.append(meet.race(model.title, field).lead())
    yield overall("automatic streams against one", speedups, mean=0, least=0.97)


def _steps(meet: Meet) -> Figures:
    for name, make in (("matmuls", graphs.tiny_matmuls), ("gathers", graphs.tiny_gathers)):
        job, title = meet.workshop.made(make(_STEPS)), f"{_STEPS} tiny {name}"
        for engine in (BRAID, ORT):
            with meet.track.start(engine, job) as worker:
                if (count := worker.count("steps")) != _STEPS:
                    yield Figure(False, f"{title} are {count} steps in {TITLES[engine]}")
        race = meet.race(title, entrants(job, [BRAID, ORT]))
        ours, theirs = (entry.median * 1e6 / _STEPS for entry in race.entries.values())
        yield at_least(f"{title}, {ours:.0f} ns a step against {theirs:.0f}", race.lead(), 2)


def _requests(meet: Meet) -> Figures:
    """One pass from cold, whose requests are dealt out over the rounds."""
    lengths = np.random.default_rng(0).integers(4, 256, _REQUESTS, endpoint=True)
    turns = [part.tolist() for part in np.array_split(lengths, meet.track.rounds)]
    job = replace(meet.workshop.minilm(1, 256), kind="requests", lengths=turns)
    race = meet.track.race(f"MiniLM, {_REQUESTS} requests", entrants(job, [BRAID, ORT]))
    meet.record(replace(race, flops=0))
    ours, theirs = ((entry.start_ms + sum(entry.ms)) / 1000 for entry in race.entries.values())
    yield at_least(f"{race.title} from cold, {ours:.1f} s against {theirs:.1f}", theirs / ours, 1)


def _cold_start(meet: Meet) -> Figures:
    """Each round is a new process. The reference's run has left the file in the page cache."""
    for model in (MODELS["minilm-1x128"], MODELS["resnet50"]):
        job = meet.workshop.job(model)
        expected, _ = meet.track.reference(job)
        entries = {BRAID: Entry(), ORT: Entry()}
        for index in range(meet.track.rounds):
            for engine, entry in list(entries.items())[:: -1 if index % 2 else 1]:
                with meet.track.start(engine, job) as worker:
                    entry.ms.append(worker.started["start_ms"])
                    entry.peak_bytes = max(entry.peak_bytes, worker.peak_bytes)
                    entry.error = max(entry.error, error(worker.outputs(), expected))
        title = f"{model.title} from cold"
        race = meet.record(Race(title, 0, {TITLES[engine]: e for engine, e in entries.items()}))
        ours, theirs = entries.values()
        times = f"{ours.median:.0f} ms against {theirs.median:.0f}"
        yield at_least(f"{model.title}, load plus first run, {times}", race.lead(), 1)
        memory = f"{ours.peak_bytes / 2**20:.0f} MiB against {theirs.peak_bytes / 2**20:.0f}"
        yield Figure(ours.peak_bytes <= theirs.peak_bytes, f"{model.title}, peak memory: {memory}")


def _planning(meet: Meet) -> Figures:
    """From the file to the end of a first run on four streams, which plans and verifies."""
    jobs = [replace(meet.workshop.made(graphs.tangle(nodes)), streams=4) for nodes in _NODES]
    ms: list[list[float]] = [[], []]
    mib: list[list[float]] = [[], []]
    for _ in range(min(meet.track.rounds, _PLANNING_ROUNDS)):
        for index, job in enumerate(jobs):
            with meet.track.start(BRAID, job) as worker:
                ms[index].append(worker.started["start_ms"])
                mib[index].append((worker.peak_bytes - worker.started["idle_bytes"]) / 2**20)
    for unit, (small, large) in (("ms", ms), ("MiB", mib)):
        growth = statistics.median(b / a for a, b in zip(small, large, strict=True))
        sizes = f"{statistics.median(large):.0f} {unit} against {statistics.median(small):.0f}"
        text = f"planning {_NODES[1]:,} nodes against {_NODES[0]:,}, {sizes}: {growth:.1f}x"
        yield Figure(growth < 15, f"{text} (target under 15x)")


def _inputs_to_tune(job: Job) -> list[str]:
    """A decoder is tuned on its first token after the prompt."""
    if job.kind != "decode":
        return [f"--input={name}={path}" for name, path in job.inputs.items()]
    shapes = {"input_ids": [1, 1], "attention_mask": [1, job.prompt + 1], "position_ids": [1, 1]}
    shapes |= {name: [*empty[:2], job.prompt, empty[3]] for name, empty in job.caches.items()}
    return [f"--shape={name}={'x'.join(map(str, shape))}" for name, shape in shapes.items()]


def _tuning(meet: Meet) -> Figures:
    if meet.track.avx2:
        raise BraidError("the command that tunes cannot be held to AVX2")
    assert meet.command is not None
    command, track = Braid(meet.command), meet.track
    speedups = []
    for model in meet.models:
        job = meet.workshop.job(model)
        file = Path(tempfile.mkdtemp(dir=meet.workshop.folder), "tuning.json")
        flags = {"threads": track.threads, "precision": track.precision, "tuning": file}
        command.tune(Path(job.model), _inputs_to_tune(job), budget=meet.tune_seconds, **flags)
        tuned = replace(job, tuning_file=str(file))
        field = {"Braid, tuned": (BRAID, [tuned]), _BRAID: (BRAID, [job])}
        speedups.append(meet.race(model.title, field).lead())
    yield overall("a tuning file against none", speedups, mean=0, least=0.97)


OTHERS: dict[str, Callable[[Meet], Figures]] = {
    "matmul": _matmul,
    "branches": _branches,
    "streams": _streams,
    "steps": _steps,
    "requests": _requests,
    "cold-start": _cold_start,
    "planning": _planning,
    "tuning": _tuning,
}
