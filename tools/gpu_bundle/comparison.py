"""Runs one workload on Braid and on PyTorch, and holds both to ONNX Runtime's float32 result."""

import importlib.util
import math
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx

from ..harness import onnx_layers, reference
from ..harness.arrays import Array, error, magnitude
from ..harness.layers import Weights, random_weights
from . import targets
from .braid_timer import BraidTimer
from .host import Bundle
from .results import FAILED, PASSED, Json, Result
from .workloads import Timed, Workload

# Shares of an output's largest magnitude. A 16-bit result gets two units in its last place.
_TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 2**-9, "bf16": 2**-6}
# A whole network in float16 rounds about a hundred times in turn, as one in TF32 does.
_NARROWED_TOLERANCE = _TOLERANCES["tf32"]
_SIXTEEN_BITS = {"fp16": onnx.TensorProto.FLOAT16, "bf16": onnx.TensorProto.BFLOAT16}
_STREAMS = {targets.DEFAULT: 0, targets.ONE_STREAM: 1, targets.FOUR_STREAMS: 4}


def _floats(workload: Workload) -> int:
    """The type of the model that Braid is given."""
    narrowed = workload.kind is targets.Kind.NARROWED
    return _SIXTEEN_BITS.get("" if narrowed else workload.precision, onnx.TensorProto.FLOAT)


def _load(folder: Path, role: str) -> list[Array]:
    count = len(list(folder.glob(f"{role}_*.npy")))
    arrays = (np.load(folder / f"{role}_{index}.npy") for index in range(count))
    return [array.astype(np.float32) if array.dtype == np.float16 else array for array in arrays]


def _weights(workload: Workload, folder: Path) -> Weights:
    """Every call starts the same sequence again."""
    if workload.inputs is not None:
        return random_weights()
    saved = iter(_load(folder, "weight"))
    return lambda _shape, _fan_in: next(saved)


def _write_model(workload: Workload, folder: Path) -> str:
    """Returns what the timer calls the model."""
    if workload.inputs is None:
        return workload.name
    for index, given in enumerate(workload.inputs):
        if not isinstance(given, tuple):
            np.save(folder / f"input_{index}.npy", given)
    floats = _floats(workload)
    model = onnx_layers.build(workload.network, _weights(workload, folder), workload.inputs, floats)
    onnx.save(model, folder / "model.onnx")
    return str(folder / "model.onnx")


def _time_braid(
    timer: BraidTimer, workload: Workload, folder: Path, device: str, ms: int
) -> Iterator[tuple[str, Timed]]:
    alone = workload.kind in (targets.Kind.MATMUL, targets.Kind.NARROWED)
    streams = {targets.DEFAULT: 0} if alone else _STREAMS
    arithmetic = workload.precision if _floats(workload) == onnx.TensorProto.FLOAT else "fp32"
    arguments = (_write_model(workload, folder), folder, device, arithmetic, ms, *streams.values())
    figures = timer.measure(arguments, len(streams))
    for (engine, count), own in zip(streams.items(), figures, strict=True):
        yield engine, Timed(own, _load(folder / f"streams_{count}", "output"))


def _reference(workload: Workload, folder: Path, inputs: Sequence[Array]) -> list[Array]:
    model: Path | bytes = folder / "model.onnx"
    if workload.inputs is None or _floats(workload) != onnx.TensorProto.FLOAT:
        weights = _weights(workload, folder)
        model = onnx_layers.build(workload.network, weights, inputs).SerializeToString()
    named = {f"x{index}": value for index, value in enumerate(inputs)}
    return list(reference.load(model)(named).values())


def _time_torch(
    workload: Workload, folder: Path, inputs: Sequence[Array], device: str, ms: int
) -> Iterator[tuple[str, Timed]]:
    if importlib.util.find_spec("torch") is None:
        return
    from . import torch_timer

    if torch_timer.can_use(device):
        yield from torch_timer.measure(workload, _weights(workload, folder), inputs, device, ms)


def compare(bundle: Bundle, timer: BraidTimer, workload: Workload, device: str, ms: int) -> Result:
    """Each engine is timed for `ms`. After an exception, the result holds those that had run."""
    narrowed = workload.kind is targets.Kind.NARROWED
    tolerance = _NARROWED_TOLERANCE if narrowed else _TOLERANCES[workload.precision]
    engines: dict[str, Json] = {}
    problems = []

    def add(engine: str, timed: Timed, expected: Sequence[Array]) -> None:
        worst = error(timed.outputs, expected, magnitude)
        agrees, finite = worst <= tolerance, math.isfinite(worst)
        engines[engine] = {**timed.figures, "error": worst if finite else None, "agrees": agrees}
        if not agrees:
            why = f"error {worst:.1e}" if finite else "NaN, or a wrong shape or type"
            problems.append(f"{engine}: {why}")

    with tempfile.TemporaryDirectory(dir=bundle.scratch) as name:
        folder = Path(name)
        try:
            braid = list(_time_braid(timer, workload, folder, device, ms))
            inputs = _load(folder, "input")
            expected = _reference(workload, folder, inputs)
            for engine, timed in braid:
                add(engine, timed, expected)
            for engine, timed in _time_torch(workload, folder, inputs, device, ms):
                add(engine, timed, expected)
        except Exception:  # Of three libraries, which share no base class.
            problems.append(traceback.format_exc(limit=-2))

    data = {
        "device": device,
        "tolerance": tolerance,
        "engines": engines,
        "speedups": targets.speedups(workload.kind, engines, device != "cpu"),
    }
    note = "" if targets.EAGER in engines else f"found no PyTorch for {device}"
    return Result(workload.title, FAILED if problems else PASSED, "; ".join(problems) or note, data)
