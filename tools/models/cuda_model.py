"""Holds the CUDA back end, on the host model of CUDA, to ONNX Runtime's results. No GPU runs."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tools.dev import cuda_targets
from tools.models import accuracy, catalog, parallel
from tools.models.braid import BraidError
from tools.models.case import Case
from tools.models.figure import Figure, attempt
from tools.paths import ROOT

_MODELS = (catalog.MINILM, "light_squeezenet")
_TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class _Trial:
    name: str
    case: Case
    streams: int
    capture: bool

    def flags(self) -> list[str]:
        return ["--streams", str(self.streams), *([] if self.capture else ["--no-capture"])]


def build() -> Path | None:
    try:
        built = cuda_targets.build("//tests:braid_on_cuda_model")
    except subprocess.CalledProcessError as error:
        raise BraidError("//tests:braid_on_cuda_model does not build") from error
    return ROOT / "bazel-bin" / "tests" / "braid_on_cuda_model" if built else None


def _measure(binary: Path, trial: _Trial) -> Figure:
    data_sets = trial.case.data_sets()
    tolerance = min(accuracy.tolerance(trial.name, data) for data in data_sets)
    line = [str(binary), "check", str(trial.case.folder), "--device", "cuda:0", "--no-fallback"]
    line += ["--rtol", "0", "--atol", str(tolerance), *trial.flags()]
    try:
        result = subprocess.run(
            line, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return Figure(False, str(error))
    if result.returncode != 0:
        return Figure(False, " ".join((result.stdout + result.stderr).split()))
    # With capture, the second pass of `check` must launch a graph for each data set.
    counts = re.search(r"(\d+) graph launches, (\d+) failed captures", result.stderr)
    launches, failed = map(int, counts.groups()) if counts else (0, 0)
    met = failed == 0 and (launches >= len(data_sets) if trial.capture else launches == 0)
    text = f"within {tolerance:.1e}; {launches} graph launches, {failed} failed captures"
    return Figure(met, text)


def check(binary: Path | None) -> bool:
    if binary is None:
        print(f"Skipped: {cuda_targets.NO_CUDA}")
        return True
    results = []
    cores = len(os.sched_getaffinity(0))
    trials = [
        _Trial(name, catalog.prepare(name), streams, capture)
        for name in _MODELS
        for streams in (1, 2, 3, 4)
        for capture in (False, True)
    ]
    with ThreadPoolExecutor(min(cores, 4)) as pool:
        figures = pool.map(lambda trial: _measure(binary, trial), trials)
        for trial, figure in zip(trials, figures, strict=True):
            results.append(figure.met)
            verdict, flags = "PASS" if figure.met else "FAIL", " ".join(trial.flags())
            print(f"{verdict} {trial.name:<17} {flags:<25} {figure.text}")
        splits = dict(parallel.on_modelled_gpus(binary))
        for label, figure in zip(splits, pool.map(attempt, splits.values()), strict=True):
            results.append(figure.met)
            print(f"{'PASS' if figure.met else 'FAIL'} {catalog.MINILM:<17} {label}: {figure.text}")
    print(f"{results.count(True)} passed, {results.count(False)} failed")
    return all(results)
