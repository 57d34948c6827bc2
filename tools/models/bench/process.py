"""Starts workers, and keeps each one stopped except while it answers, so that none spins."""

import json
import os
import select
import signal
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import numpy as np

from tools.harness.arrays import Array
from tools.models.bench import environments
from tools.models.bench.job import Job
from tools.models.bench.results import Entry
from tools.models.braid import BraidError

BRAID, ORT, OPENVINO, TORCH, NUMPY = "braid", "ort", "openvino", "torch", "numpy"
TITLES = {
    BRAID: "Braid",
    ORT: "ONNX Runtime",
    OPENVINO: "OpenVINO",
    TORCH: "PyTorch",
    NUMPY: "NumPy",
}
_ENVIRONMENTS = {ORT: "peers", OPENVINO: "peers", TORCH: "zoo", NUMPY: "python"}

# ONNX Runtime has no such switch.
_AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}
# Far more than any answer needs, downloads included, so that a deadlock is reported.
_TIMEOUT_SECONDS = 900


class RefusalError(BraidError):
    """A peer cannot load or run the model."""


def _variables(engine: str, job: Job) -> dict[str, str]:
    variables = {"TRANSFORMERS_VERBOSITY": "error"} | dict(os.environ) | (_AVX2 if job.avx2 else {})
    # NumPy is only a container for the others, and its pool would spin beside theirs.
    variables["OPENBLAS_NUM_THREADS"] = str(job.threads if engine == NUMPY else 1)
    return variables


class Worker:
    def __init__(self, engine: str, job: Job, braid: Path) -> None:
        """Returns once the model is loaded. `braid` is Braid's worker."""
        self.engine = engine
        command = [str(braid)]
        if engine != BRAID:
            python = environments.python(_ENVIRONMENTS[engine])
            command = [str(python), "-m", "tools.models.bench.workers.main", engine]
        try:
            self._process = subprocess.Popen(
                [*command, json.dumps(asdict(job))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=_variables(engine, job),
                bufsize=0,
            )
        except OSError as error:
            raise BraidError(str(error)) from error
        try:
            self.started = self._answer()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._process:
            self._process.kill()

    def _answer(self) -> dict[str, Any]:
        replies = self._process.stdout
        assert replies is not None
        if not select.select([replies], [], [], _TIMEOUT_SECONDS)[0]:
            raise BraidError(f"{TITLES[self.engine]} gave no answer in {_TIMEOUT_SECONDS} s")
        if not (line := replies.readline()):
            raise BraidError(f"{TITLES[self.engine]}'s worker exited with {self._process.wait()}")
        self._process.send_signal(signal.SIGSTOP)
        answer = dict(json.loads(line))
        if "refusal" in answer:
            raise RefusalError(f"{TITLES[self.engine]} refuses the file: {answer['refusal']}")
        self.peak_bytes = int(answer["peak_bytes"])
        return answer

    def _ask(self, command: str, **arguments: object) -> dict[str, Any]:
        assert self._process.stdin is not None
        self._process.send_signal(signal.SIGCONT)
        try:
            self._process.stdin.write(f"{json.dumps({'command': command} | arguments)}\n".encode())
        except BrokenPipeError as error:
            raise BraidError(f"{TITLES[self.engine]}'s worker has ended") from error
        return self._answer()

    def load(self, job: Job) -> None:
        """Makes a peer drop its model for another. Its peak memory covers them all."""
        self.started = self._ask("load", job=asdict(job))

    def turn(self, seconds: float) -> float:
        return float(self._ask("turn", seconds=seconds)["ms"])

    def serve(self, requests: Sequence[dict[str, str]]) -> float:
        return float(self._ask("serve", requests=requests)["ms"])

    def describe(self, entry: Entry) -> None:
        """Fills in all but the times of its turns, and its error."""
        entry.peak_bytes, entry.start_ms = self.peak_bytes, self.started["start_ms"]
        entry.setting, entry.version = (self.started.get(key, "") for key in ("setting", "version"))

    def count(self, what: str) -> int:
        return int(self._ask(what)["count"])

    def outputs(self) -> list[Array]:
        with tempfile.TemporaryDirectory() as folder:
            count = self._ask("save", folder=folder)["count"]
            return [np.load(Path(folder, f"{index}.npy")) for index in range(count)]

    def outputs_for(self, samples: Iterable[Job]) -> list[Array]:
        """Starts again on each in turn, and gives all their outputs."""
        outputs = []
        for sample in samples:
            self._ask("restart", job=asdict(sample))
            outputs += self.outputs()
        return outputs
