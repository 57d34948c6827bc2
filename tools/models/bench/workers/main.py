"""A peer's process: `main ENGINE JOB`. job.py gives the protocol."""

import importlib
import itertools
import json
import os
import sys
import time
from pathlib import Path

import numpy as np

from tools.harness.arrays import Inputs
from tools.harness.memory import peak_bytes
from tools.models.bench.job import Job
from tools.models.bench.workers import tasks


def _inputs(files: dict[str, str]) -> Inputs:
    return {name: np.load(path) for name, path in files.items()}


def main() -> None:
    # Whatever a library prints goes to standard error.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    # Python and NumPy are not the engine's memory. Its own libraries are, as Braid's are.
    python_bytes = peak_bytes()

    def reply(**fields: object) -> None:
        fields["peak_bytes"] = peak_bytes() - python_bytes
        print(json.dumps(fields), file=replies, flush=True)

    module = importlib.import_module(f"tools.models.bench.workers.{sys.argv[1]}_engine")
    first = {"command": "load", "job": json.loads(sys.argv[2])}
    for request in itertools.chain([first], map(json.loads, sys.stdin)):
        if request["command"] == "load":
            job = Job(**request["job"])
            inputs = _inputs(job.inputs)
            idle_bytes, start = peak_bytes() - python_bytes, time.perf_counter()
            try:
                engine: tasks.Engine = module.load(job)
                task = tasks.start(engine, inputs)
            except Exception as error:  # ONNX Runtime's errors have no narrower base.
                reply(refusal=f"{type(error).__name__}: {' '.join(str(error).split())}")
                return
            times = {"start_ms": 1000 * (time.perf_counter() - start), "idle_bytes": idle_bytes}
            reply(**times, setting=engine.setting, version=module.VERSION)
        elif request["command"] == "turn":
            reply(ms=task.turn(request["seconds"]))
        elif request["command"] == "serve":
            task = served = tasks.Requests(engine)
            served.requests = [_inputs(files) for files in request["requests"]]
            reply(ms=task.turn(0))
        elif request["command"] == "restart":
            engine.job = Job(**request["job"])
            task = tasks.start(engine, _inputs(engine.job.inputs))
            reply()
        elif request["command"] == "save":
            outputs = task.outputs()
            for index, output in enumerate(outputs):
                np.save(Path(request["folder"], f"{index}.npy"), output)
            reply(count=len(outputs))
        else:
            reply(count=engine.count(request["command"]))


if __name__ == "__main__":
    main()
