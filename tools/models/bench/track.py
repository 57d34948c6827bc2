"""Runs engines on one job in interleaved rounds, and holds their outputs to the reference."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from tools.harness.arrays import Array, error
from tools.models.bench import processor
from tools.models.bench.fidelity import rms_error
from tools.models.bench.job import Job
from tools.models.bench.process import BRAID, ORT, TITLES, RefusalError, Worker
from tools.models.bench.results import Entry, Race
from tools.models.braid import BraidError
from tools.models.wide.distances import Distance

_TRIALS, _TRIAL_SECONDS = 3, 0.05

# An engine, and the ways to run the job on it. The fastest in a short trial goes on.
Entrant = tuple[str, list[Job]]


def entrants(job: Job, engines: Sequence[str], *, has_branches: bool = False) -> dict[str, Entrant]:
    modes = [job, replace(job, mode="parallel")] if has_branches else [job]
    return {TITLES[engine]: (engine, modes if engine == ORT else [job]) for engine in engines}


@dataclass(frozen=True)
class Track:
    braid: Path  # Its worker.
    threads: int
    rounds: int
    seconds: float  # A turn's length.
    precision: str = "fp32"
    avx2: bool = False

    def caption(self) -> str:
        precision = "" if self.precision == "fp32" else f", Braid in {self.precision}"
        limit = ", all but ONNX Runtime held to AVX2" if self.avx2 else ""
        rounds = f"the median of {self.rounds} paired rounds"
        return f"{processor.name()}, {self.threads} threads{precision}{limit}: {rounds}"

    def take_cores(self) -> None:
        """Every worker inherits them."""
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: self.threads])

    def fma_peak(self, program: Path) -> float:
        """In GFLOP/s."""
        command = [str(program), str(self.threads), *(["avx2"] if self.avx2 else [])]
        result = subprocess.run(command, stdout=subprocess.PIPE, check=False)
        if result.returncode != 0:
            raise BraidError("the FMA peak could not be measured")
        return float(result.stdout)

    def set_up(self, engine: str, job: Job) -> Job:
        precision = self.precision if engine == BRAID and job.precision == "fp32" else job.precision
        return replace(job, threads=self.threads, avx2=self.avx2, precision=precision)

    def start(self, engine: str, job: Job) -> Worker:
        return Worker(engine, self.set_up(engine, job), self.braid)

    def reference(self, job: Job) -> tuple[list[Array], int]:
        """The outputs and FLOPs of the job's start."""
        with self.start(ORT, replace(job, mode="reference")) as worker:
            return worker.outputs(), worker.count("flops")

    def _fastest(self, entrant: Entrant, stack: ExitStack) -> Worker:
        workers = [stack.enter_context(self.start(entrant[0], job)) for job in entrant[1]]
        if len(workers) == 1:
            return workers[0]
        trials = [[worker.turn(_TRIAL_SECONDS) for worker in workers] for _ in range(_TRIALS)]
        best = [min(times) for times in zip(*trials, strict=True)]
        return workers[best.index(min(best))]

    def _start_all(
        self, field: dict[str, Entrant], optional: Container[str], stack: ExitStack
    ) -> tuple[dict[str, Worker], list[str]]:
        """An optional peer that refuses the file is left out, and its reason is given."""
        workers, refusals = {}, []
        for name, entrant in field.items():
            try:
                workers[name] = self._fastest(entrant, stack)
            except RefusalError as refusal:
                if name not in optional:
                    raise
                refusals.append(str(refusal))
        return workers, refusals

    @staticmethod
    def order(names: Iterable[str], index: int) -> list[str]:
        """Of the turns in a round."""
        return list(names)[:: -1 if index % 2 else 1]

    def take_turns(self, workers: dict[str, Worker]) -> dict[str, Entry]:
        entries = {name: Entry() for name in workers}
        for index in range(self.rounds):
            for name in self.order(workers, index):
                entries[name].ms.append(workers[name].turn(self.seconds))
        for name, worker in workers.items():
            worker.describe(entries[name])
        return entries

    def race(
        self,
        title: str,
        field: dict[str, Entrant],
        distance: Distance = error,
        optional: Container[str] = (),
    ) -> Race:
        print(f"Timing {title}", file=sys.stderr)
        expected, flops = self.reference(next(iter(field.values()))[1][0])
        with ExitStack() as stack:
            workers, refusals = self._start_all(field, optional, stack)
            entries = self.take_turns(workers)
            for name, worker in workers.items():
                entries[name].error = distance(worker.outputs(), expected)
        return Race(title, flops, entries, refusals)

    def serve(
        self,
        title: str,
        workers: dict[str, Worker],
        requests: Callable[[int, Path], list[dict[str, str]]],
        distance: Distance = error,
    ) -> Race:
        """In each round all serve the same `requests`, which writes that round's into a folder.

        The outputs of each round's last request are held to those of the last worker.
        """
        entries = {name: Entry() for name in workers}
        for index in range(self.rounds):
            with tempfile.TemporaryDirectory() as folder:
                files = requests(index, Path(folder))
                for name in self.order(workers, index):
                    entries[name].ms.append(workers[name].serve(files))
            outputs = [worker.outputs() for worker in workers.values()]
            for entry, actual in zip(entries.values(), outputs, strict=True):
                entry.error = max(entry.error, distance(actual, outputs[-1]))
        for name, worker in workers.items():
            worker.describe(entries[name])
        return Race(title, 0, entries, by_means=True)

    def race_with_samples(
        self, title: str, field: dict[str, Entrant], samples: Sequence[Job], expected: list[Array]
    ) -> tuple[Race, dict[str, list[Array]]]:
        """For models that round. An error is the RMS one over `samples`, whose outputs it returns.

        A peer that refuses the file is left out.
        """
        print(f"Timing {title}", file=sys.stderr)
        with ExitStack() as stack:
            workers, refusals = self._start_all(field, field, stack)
            entries = self.take_turns(workers)
            outputs = {name: worker.outputs_for(samples) for name, worker in workers.items()}
        for name, entry in entries.items():
            entry.error = rms_error(outputs[name], expected)
        return Race(title, 0, entries, refusals), outputs
