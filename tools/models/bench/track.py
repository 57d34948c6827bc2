"""Runs engines on one job in interleaved rounds, and holds their outputs to the reference."""

import os
import subprocess
import sys
from collections.abc import Sequence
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
        """The outputs and FLOPs of the job's start, or of its last request."""
        last = [lengths[-1:] for lengths in job.lengths[-1:]]
        with self.start(ORT, replace(job, mode="reference", lengths=last)) as worker:
            if last:
                worker.turn(0)
            return worker.outputs(), worker.count("flops")

    def _fastest(self, entrant: Entrant, stack: ExitStack) -> Worker:
        workers = [stack.enter_context(self.start(entrant[0], job)) for job in entrant[1]]
        if len(workers) == 1:
            return workers[0]
        trials = [[worker.turn(_TRIAL_SECONDS) for worker in workers] for _ in range(_TRIALS)]
        best = [min(times) for times in zip(*trials, strict=True)]
        return workers[best.index(min(best))]

    def take_turns(self, workers: dict[str, Worker]) -> dict[str, Entry]:
        entries = {name: Entry() for name in workers}
        for index in range(self.rounds):
            for name in list(workers)[:: -1 if index % 2 else 1]:
                entries[name].ms.append(workers[name].turn(self.seconds))
        for name, worker in workers.items():
            entry, started = entries[name], worker.started
            entry.peak_bytes, entry.start_ms = worker.peak_bytes, started["start_ms"]
            entry.setting, entry.version = started.get("setting", ""), started.get("version", "")
        return entries

    def race(self, title: str, field: dict[str, Entrant]) -> Race:
        print(f"Timing {title}", file=sys.stderr)
        expected, flops = self.reference(next(iter(field.values()))[1][0])
        with ExitStack() as stack:
            workers = {name: self._fastest(entrant, stack) for name, entrant in field.items()}
            entries = self.take_turns(workers)
            for name, worker in workers.items():
                entries[name].error = error(worker.outputs(), expected)
        return Race(title, flops, entries)

    def race_with_samples(
        self, title: str, field: dict[str, Entrant], samples: Sequence[Job], expected: list[Array]
    ) -> tuple[Race, dict[str, list[Array]]]:
        """For models that round. An error is the RMS one over `samples`, whose outputs it returns.

        A peer that refuses the file is left out.
        """
        print(f"Timing {title}", file=sys.stderr)
        workers, refusals = {}, []
        with ExitStack() as stack:
            for name, entrant in field.items():
                try:
                    workers[name] = self._fastest(entrant, stack)
                except RefusalError as refusal:
                    refusals.append(str(refusal))
            entries = self.take_turns(workers)
            outputs = {name: worker.outputs_for(samples) for name, worker in workers.items()}
        for name, entry in entries.items():
            entry.error = rms_error(outputs[name], expected)
        return Race(title, 0, entries, refusals), outputs
