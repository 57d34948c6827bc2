"""Runs a set of benchmarks in worker.py, where a hang or a crash of PyTorch loses only the rest."""

import json
import os
import sys

from . import process
from .host import GPU, Bundle
from .process import Deadline, Outcome
from .results import Result

# Starts the worker's own lines. Its libraries print too.
MARK = "braid-result "


def collect(outcome: Outcome) -> list[Result]:
    """The worker lists its workloads, and then prints a result for each."""
    whole = outcome.out.split("\n")[:-1]
    lines = [json.loads(line.removeprefix(MARK)) for line in whole if line.startswith(MARK)]
    names = lines[0] if lines else []
    results = [Result(**line) for line in lines[1:]]
    if outcome.status == 0:
        return results
    current, *rest = names[len(results) :] or ["the benchmark process"]
    ended = Outcome(outcome.status, err=outcome.err).failure(current)
    return [*results, ended, *(Result(name, ended.status, "not started") for name in rest)]


def measure(group: str, bundle: Bundle, deadline: Deadline, gpu: bool) -> list[Result]:
    worker = (sys.executable, "-B", "-m", f"{__package__}.worker")
    command = (*worker, group, GPU if gpu else "cpu", bundle.root, bundle.scratch)
    return collect(process.run(command, deadline, bundle.scratch, os.environ))
