"""A training step on two ranks of one thread, against PyTorch's DDP over the same links."""

import json
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tools.models import braid
from tools.models.figure import Figure
from tools.models.training import encoder, programs
from tools.paths import ROOT

_SPEEDUP, _HIDDEN, _DRIFT = 1.25, 0.7, 1e-3
_STEPS = 5
# MPI would otherwise use shared memory, which gloo cannot.
_LOOPBACK = "MPIR_CVAR_NOLOCAL=1", "UCX_TLS=tcp,self", "UCX_NET_DEVICES=lo"


def _report(command: Sequence[object]) -> dict[str, Any]:
    return dict(json.loads(programs.output_of(command).splitlines()[-1]))


def _hidden_share(ms: dict[str, Any]) -> float:
    saved = ms["compute_ms"] + ms["communication_ms"] - ms["step_ms"]
    return float(saved / min(ms["communication_ms"], ms["backward_ms"]))


def _median(reports: list[dict[str, Any]], part: str) -> str:
    return f"{statistics.median(report[f'{part}_ms'] for report in reports):.0f} ms"


def check(folder: Path, rounds: int, mbit: int) -> Iterator[Figure]:
    model, batch = encoder.make()
    files = [folder / "encoder.onnx", *(folder / f"{name}.npy" for name in batch)]
    programs.export(model, batch, files[0])
    for file, tensor in zip(files[1:], batch.values(), strict=True):
        np.save(file, tensor.numpy())
    program = braid.build("tools/benchmarks", "training")
    links: dict[str, tuple[str, list[object]]] = {
        "loopback": ("lo", ["env", *_LOOPBACK, programs.MPIEXEC, "-bind-to", "core", "-n", 2]),
        f"{mbit} Mbit/s": ("wire", [ROOT / "tools/benchmarks/slow_link", mbit]),
    }
    for title, (interface, launcher) in links.items():
        ours, theirs = [], []
        peer = ["env", f"GLOO_SOCKET_IFNAME={interface}", "OMP_NUM_THREADS=1", sys.executable, "-m"]
        for _ in range(rounds):
            ours.append(_report([*launcher, program, *files, _STEPS, folder / f"{interface}.json"]))
            with tempfile.TemporaryDirectory() as store:
                ddp = ["tools.models.training.ddp", f"{store}/store", _STEPS]
                theirs.append(_report([*launcher, *peer, *ddp]))
        drift = np.abs(np.subtract(ours[0]["losses"], theirs[0]["losses"])).max()
        yield Figure(drift <= _DRIFT, f"{title}: the first losses are within {drift:.0e} of DDP's")
        ratios = [b["step_ms"] / a["step_ms"] for a, b in zip(ours, theirs, strict=True)]
        speedup = statistics.median(ratios)
        times = f"a step takes {_median(ours, 'step')} against DDP's {_median(theirs, 'step')}"
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}; target {_SPEEDUP}x"
        yield Figure(speedup >= _SPEEDUP, f"{title}: {times}: {speedup:.2f}x ({spread})")
        if interface == "wire":
            hidden = statistics.median(map(_hidden_share, ours))
            parts = (f"{p} {_median(ours, p)}" for p in ("compute", "backward", "communication"))
            text = f"{title}: {', '.join(parts)}: {hidden:.0%} hidden (target {_HIDDEN:.0%})"
            yield Figure(hidden >= _HIDDEN, text)
