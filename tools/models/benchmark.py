"""Times Braid against ONNX Runtime.

A shared machine's speed drifts, so the engines take turns, and the result is the median of the
rounds' ratios instead of the ratio of two medians.
"""

import json
import statistics
import subprocess
import sys
from dataclasses import dataclass

import onnxruntime

from tools.models import accuracy, catalog
from tools.models.braid import Braid
from tools.models.case import Case, DataSet

_TARGET_RATIO = 1.25


@dataclass(frozen=True)
class Settings:
    threads: int
    rounds: int
    runs: int


def _time_ort(case: Case, data: DataSet, settings: Settings) -> tuple[float, float]:
    """Returns the median time in milliseconds, and the error of the timed output."""
    command = [sys.executable, "-m", "tools.models.ort_timer", str(case.model), str(data.folder)]
    command += [f"--threads={settings.threads}", f"--runs={settings.runs}"]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return result["median_ms"], result["error"]


def _summary(values: list[float], unit: str) -> str:
    return f"{statistics.median(values):7.2f}{unit:<3} ({min(values):.2f} to {max(values):.2f})"


def _compare_one(braid: Braid, name: str, shape: str, settings: Settings) -> bool:
    case = catalog.prepare(name)
    data = case.data_set(shape)
    braid_error, ort_error = data.error(braid.run(case, data, threads=settings.threads)), 0.0

    ours: list[float] = []
    theirs: list[float] = []
    for index in range(settings.rounds):
        print(f"{name}: round {index + 1} of {settings.rounds}", file=sys.stderr)
        for engine in ("braid", "ort") if index % 2 == 0 else ("ort", "braid"):
            if engine == "braid":
                ours.append(
                    braid.median_ms(case, data, threads=settings.threads, runs=settings.runs)
                )
            else:
                median_ms, error = _time_ort(case, data, settings)
                theirs.append(median_ms)
                ort_error = max(ort_error, error)

    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    tolerance = accuracy.tolerance(name, data)
    agree = max(braid_error, ort_error) <= tolerance
    fast = statistics.median(ratios) <= _TARGET_RATIO
    print(f"\n{name} {shape}")
    print(f"  Braid        {_summary(ours, ' ms')}, error {braid_error:.1e}")
    print(f"  ONNX Runtime {_summary(theirs, ' ms')}, error {ort_error:.1e}")
    print(f"  paired ratio {_summary(ratios, 'x')}")
    print(f"  {'PASS' if agree else 'FAIL'} outputs within {tolerance:.1e} of the reference")
    print(f"  {'PASS' if fast else 'FAIL'} ratio at most {_TARGET_RATIO}x")
    return agree and fast


def compare(braid: Braid, settings: Settings) -> bool:
    print(
        f"Against ONNX Runtime {onnxruntime.__version__} on {settings.threads} threads: the median "
        f"(and range) of {settings.rounds} rounds, each the median of {settings.runs} runs."
    )
    results = [_compare_one(braid, *model, settings) for model in catalog.HEADLINE_SHAPES.items()]
    return all(results)
