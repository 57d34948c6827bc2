"""Runs `braid check` on the small ONNX cases: on the CPU, and on the GPU if there is one."""

import json
from collections.abc import Iterator
from pathlib import Path

from .host import GPU, Bundle
from .process import Deadline
from .results import FAILED, PASSED, Result


def _check(bundle: Bundle, deadline: Deadline, folders: list[Path], flags: str) -> Iterator[Result]:
    braid = bundle.program("braid")
    outcome = bundle.run(deadline, braid, "check", *folders, "--json", *flags.split())
    if outcome.status not in (0, 1) or not outcome.out:
        yield outcome.failure(flags)
        return
    for case in json.loads(outcome.out)["cases"]:
        reason = case["reason"] or ""
        status = PASSED if case["ok"] else FAILED
        yield Result(f"{case['name']} {flags}", status, reason)


def check(bundle: Bundle, deadline: Deadline, gpu: bool) -> list[Result]:
    folders = sorted(model.parent for model in bundle.root.glob("tests/cases/*/model.onnx"))
    devices = ["cpu", f"{GPU} --no-fallback"] if gpu else ["cpu"]
    return [
        result
        for device in devices
        for streams in (1, 4)
        for result in _check(bundle, deadline, folders, f"--device {device} --streams {streams}")
    ]
