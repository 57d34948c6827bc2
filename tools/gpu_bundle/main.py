"""Tests and times Braid on this machine's GPUs, or its CPU if it has none."""

import argparse
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

from . import benchmarks, cases, gpu_tests
from .host import Bundle
from .process import Deadline
from .report import Report
from .results import FAILED, Result

Part = Callable[[Bundle, Deadline, bool], list[Result]]
# In order, with their seconds. What one leaves goes to the next.
Parts = dict[str, tuple[Part, int]]

_PARTS: Parts = {
    "compiled-only": (gpu_tests.compiled_only, 25),
    "conformance": (gpu_tests.conformance, 60),
    "nccl": (gpu_tests.nccl, 85),
    "other-tests": (gpu_tests.others, 55),
    "cases": (cases.check, 20),
    "sanitizer": (gpu_tests.sanitized, 45),
    "matmul": (partial(benchmarks.measure, "matmul"), 75),
    "graphs": (partial(benchmarks.measure, "graphs"), 100),
}
_SECONDS_TO_LIST_DEVICES = 20


def _parse(script: str, description: str | None, parts: Parts) -> argparse.Namespace:
    seconds = sum(seconds for _, seconds in parts.values())
    parser = argparse.ArgumentParser(prog=script, description=description)
    parser.add_argument("--bundle", type=Path, required=True, help=argparse.SUPPRESS)
    default = "default: %(default)s"
    parser.add_argument("--report", type=Path, default="report.json", metavar="FILE", help=default)
    parser.add_argument("--only", nargs="+", choices=parts, help="run just these parts")
    parser.add_argument("--seconds", type=int, default=seconds, help=f"for all parts; {default}")
    arguments = parser.parse_args()
    if arguments.seconds < 1:
        parser.error("--seconds must be positive")
    return arguments


def _run(bundle: Bundle, parts: Parts, seconds: int, path: Path) -> bool:
    # A signal ends the time, so that the children die and the report is finished.
    interrupted = threading.Event()
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: interrupted.set())

    end = time.monotonic()
    host = bundle.describe(Deadline(end + _SECONDS_TO_LIST_DEVICES, interrupted))
    try:
        report = Report(path, host)
    except OSError as error:
        sys.exit(f"run: cannot write {path}: {error.strerror}")
    print(report.headline)
    scale = seconds / sum(budget for _, budget in parts.values())
    for name, (part, budget) in parts.items():
        start = time.monotonic()
        end += scale * budget
        try:
            results = part(bundle, Deadline(end, interrupted), host["gpu"] is not None)
        except Exception:  # The other parts are still worth the GPU's time.
            results = [Result("the script", FAILED, traceback.format_exc())]
        report.add(name, results, time.monotonic() - start)
    return report.finish()


def main(script: str, description: str | None, parts: Parts) -> None:
    arguments = _parse(script, description, parts)
    chosen = {name: part for name, part in parts.items() if name in (arguments.only or parts)}
    with tempfile.TemporaryDirectory(prefix="braid-", ignore_cleanup_errors=True) as scratch:
        bundle = Bundle(arguments.bundle, Path(scratch))
        succeeded = _run(bundle, chosen, arguments.seconds, arguments.report.absolute())
    sys.exit(0 if succeeded else 1)


if __name__ == "__main__":
    main("run", __doc__, _PARTS)
