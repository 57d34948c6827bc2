"""The speed targets. Each function measures some, and yields their verdicts."""

import statistics
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from tools.harness.arrays import error
from tools.models.bench import graphs, matmuls
from tools.models.bench.job import Job
from tools.models.bench.meet import Meet
from tools.models.bench.process import BRAID, ORT, TITLES
from tools.models.bench.results import Entry, Race, at_least, overall
from tools.models.bench.track import entrants
from tools.models.bench.workloads import MODELS, Workshop, tokens
from tools.models.braid import Braid, BraidError
from tools.models.figure import Figure

Figures = Iterator[Figure]

_BRAID, _ORT = TITLES[BRAID], TITLES[ORT]
_ONE_STREAM = "Braid, 1 stream"
_STEPS = _REQUESTS = 1000
_LONG_INPUTS = (
    ("LSTM over 50,000 steps", graphs.lstm, 50_000),
    ("STFT of ten minutes", graphs.stft, 10 * 60 * 16_000),
)
_MOST_GROWTH = 12  # A tenth may fit in a cache that the whole does not.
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
    turns, track = np.array_split(lengths, meet.track.rounds), meet.track

    def requests(index: int, folder: Path) -> list[dict[str, str]]:
        return [Workshop(folder).save(tokens(1, length)) for length in turns[index]]

    job = replace(meet.workshop.minilm(1, 256), kind="requests")
    with track.start(BRAID, job) as first, track.start(ORT, job) as second:
        workers = {_BRAID: first, _ORT: second}
        race = meet.record(track.serve(f"MiniLM, {_REQUESTS} requests", workers, requests))
    counts = [len(turn) for turn in turns]
    ours, theirs = (float(e.start_ms + np.dot(e.ms, counts)) / 1000 for e in race.entries.values())
    yield at_least(f"{race.title} from cold, {ours:.1f} s against {theirs:.1f}", theirs / ours, 1)


def _cold_start(meet: Meet) -> Figures:
    """Each round is a new process. The reference's run has left the file in the page cache."""
    for model in (MODELS["minilm-1x128"], MODELS["resnet50"]):
        job = meet.workshop.job(model)
        expected, _ = meet.track.reference(job)
        entries = {BRAID: Entry(), ORT: Entry()}
        for index in range(meet.track.rounds):
            for engine in meet.track.order(entries, index):
                entry = entries[engine]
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


def _lengths(meet: Meet) -> Figures:
    """Both a first run, with its load and its planning, and a later one."""
    for title, make, length in _LONG_INPUTS:
        jobs = {"whole": meet.workshop.made(make(length))}
        jobs["a tenth"] = meet.workshop.made(make(length // 10))
        with ExitStack() as stack:
            workers = {n: stack.enter_context(meet.track.start(BRAID, j)) for n, j in jobs.items()}
            entries = meet.track.take_turns(workers)
            for name, job in jobs.items():
                entries[name].error = error(workers[name].outputs(), meet.track.reference(job)[0])
        race, (whole, tenth) = meet.record(Race(title, 0, entries)), entries.values()
        growths = 1 / race.lead(), whole.start_ms / tenth.start_ms
        text = f"{title} against a tenth: {growths[0]:.1f}x, and from cold {growths[1]:.1f}x"
        yield Figure(max(growths) <= _MOST_GROWTH, f"{text} (target 10x, at most {_MOST_GROWTH}x)")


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
    "matmul": matmuls.broadcast,
    "thin": matmuls.tiny_and_thin,
    "lengths": _lengths,
    "branches": _branches,
    "streams": _streams,
    "steps": _steps,
    "requests": _requests,
    "cold-start": _cold_start,
    "planning": _planning,
    "tuning": _tuning,
}
