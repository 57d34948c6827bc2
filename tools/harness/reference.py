"""ONNX Runtime as the reference that other engines' results are held to."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime

from .arrays import Array, Inputs


def options() -> Any:
    """It computes the graph as written, sharing no rewrite with the engines that it judges."""
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.log_severity_level = 3
    return settings


def load(model: Path | bytes, threads: int = 0) -> Callable[[Inputs], dict[str, Array]]:
    """The outputs are in the model's order. With 0 threads, it takes every core."""
    settings = options()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))
