"""Braid's timer, as one process for many workloads: starting CUDA takes longer than timing one."""

import contextlib
import json
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from .results import Json


class BraidTimer:
    """Starts the program at the first request, and again after one has failed."""

    def __init__(self, program: Path, environment: Mapping[str, str], log: Path) -> None:
        self._program = program
        self._environment = environment
        self._log = log
        self._child: subprocess.Popen[str] | None = None

    def measure(self, request: Sequence[object], answers: int) -> list[Json]:
        if self._child is None:
            with self._log.open("w") as log:
                self._child = subprocess.Popen(
                    [self._program],
                    env=self._environment,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    text=True,
                )
        assert self._child.stdin is not None
        assert self._child.stdout is not None
        with contextlib.suppress(BrokenPipeError):
            print(*request, sep="\t", file=self._child.stdin, flush=True)
        lines = [self._child.stdout.readline() for _ in range(answers)]
        if all(line.endswith("\n") for line in lines):
            return [json.loads(line) for line in lines]
        status = self.close()
        raise RuntimeError(f"Braid's timer exited with {status}: {self._log.read_text().strip()}")

    def close(self) -> int | None:
        """Ends the program, if it is running, and returns its exit status."""
        child, self._child = self._child, None
        if child is None:
            return None
        child.communicate()
        return child.returncode
