"""Runs programs against a deadline."""

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .results import FAILED, OUT_OF_TIME, Result

_POLL_SECONDS = 0.05
_KEPT_CHARACTERS = 4000


@dataclass(frozen=True)
class Deadline:
    end: float  # By time.monotonic.
    interrupted: threading.Event = field(default_factory=threading.Event)

    def passed(self) -> bool:
        return self.interrupted.is_set() or time.monotonic() >= self.end


@dataclass(frozen=True)
class Outcome:
    status: int | None  # None if the deadline came first.
    out: str = ""
    err: str = ""

    def failure(self, name: str) -> Result:
        """With the start of the output, which has the first error, and its end."""
        text = (self.out + self.err).strip()
        if len(text) > 2 * _KEPT_CHARACTERS:
            text = f"{text[:_KEPT_CHARACTERS]}\n...\n{text[-_KEPT_CHARACTERS:]}"
        if self.status is None:
            return Result(name, OUT_OF_TIME, text)
        return Result(name, FAILED, f"exit status {self.status}: {text}")


def run(
    command: Sequence[str | Path], deadline: Deadline, folder: Path, environment: Mapping[str, str]
) -> Outcome:
    """At the deadline, kills the program and its children and keeps what they have printed."""
    if deadline.passed():
        return Outcome(None, err="not started")
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            child = subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        except OSError as error:
            return Outcome(127, err=str(error))
        status = None
        while status is None and not deadline.passed():
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = child.wait(_POLL_SECONDS)
        if status is None:
            os.killpg(child.pid, signal.SIGKILL)
            # One that is stuck in the driver may never end.
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(2)
        out.seek(0)
        err.seek(0)
        return Outcome(status, *(file.read().decode(errors="replace") for file in (out, err)))
