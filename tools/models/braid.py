"""Drives the `braid` command."""

import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tools.harness.arrays import Array
from tools.models.case import Case, DataSet
from tools.paths import BAZEL, ROOT

# Far more than any of these commands needs, so that a deadlock fails instead of hanging CI.
_TIMEOUT_SECONDS = 300


class BraidError(Exception):
    pass


def build(package: str = "tools", name: str = "braid") -> Path:
    if subprocess.run([BAZEL, "build", f"//{package}:{name}"], check=False).returncode != 0:
        raise BraidError(f"//{package}:{name} does not build")
    return ROOT / "bazel-bin" / package / name


def _input_flags(files: dict[str, Path]) -> list[str]:
    return [argument for name, path in files.items() for argument in ("--input", f"{name}={path}")]


@dataclass(frozen=True)
class Braid:
    """Keyword arguments become flags: streams=4 is --streams 4."""

    binary: Path
    devices: str = "cpu"
    processes: int = 1  # More are started by mpiexec.

    def count(self) -> int:
        """How many ranks there are."""
        return self.processes * len(self.devices.split(","))

    def _call(self, command: str, *arguments: str | Path, **flags: object) -> str:
        line = [str(self.binary), command, *map(str, arguments)]
        if command != "infer":
            line += ["--device", self.devices]
            if self.devices.startswith("cuda"):
                line.append("--no-fallback")
        if self.processes > 1:
            line = [str(ROOT / "tools" / "mpiexec"), "-n", str(self.processes), *line]
        for name, value in flags.items():
            line += [f"--{name}", str(value)]
        try:
            result = subprocess.run(
                line, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS, check=False
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise BraidError(str(error)) from error
        if result.returncode != 0:
            output = (result.stdout + result.stderr).strip()
            raise BraidError(f"braid {command} exited with {result.returncode}: {output}")
        return result.stdout

    def _call_on(
        self, command: str, case: Case, data: DataSet, *extra: str, **flags: object
    ) -> str:
        return self._call(command, case.model, *_input_flags(data.input_files()), *extra, **flags)

    def check(self, case: Case, **flags: object) -> None:
        """Runs all data sets on one session, and raises on a mismatch."""
        self._call("check", case.folder, **flags)

    def run(self, case: Case, data: DataSet, **flags: object) -> Array:
        with tempfile.TemporaryDirectory() as out:
            self._call_on("run", case, data, out=out, **flags)
            return np.asarray(np.load(Path(out) / "output_0.npy"))

    def run_files(self, model: Path, inputs: dict[str, Path], out: Path) -> None:
        self._call("run", model, *_input_flags(inputs), out=out)

    def tune(self, model: Path, input_flags: list[str], **flags: object) -> None:
        self._call("tune", model, *input_flags, **flags)

    def infer(self, model: Path) -> dict[str, Any]:
        return dict(json.loads(self._call("infer", model, "--json")))

    def plan(self, case: Case, data: DataSet, **flags: object) -> dict[str, Any]:
        return dict(json.loads(self._call_on("plan", case, data, "--json", **flags)))
