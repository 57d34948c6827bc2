"""Braid and ONNX Runtime behind one signature, and the distance between their results."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from tools.models.braid import Braid
from tools.models.case import Array, Inputs

Outputs = dict[str, Array]
Model = Callable[[Inputs], Outputs]
Engine = Callable[[Path], Model]


def interface(path: Path) -> onnx.GraphProto:
    """The inputs and outputs of a model, in a graph of no nodes."""
    graph = onnx.load(path, load_external_data=False).graph
    return onnx.GraphProto(input=graph.input, output=graph.output)


def reference(path: Path) -> Model:
    options = onnxruntime.SessionOptions()
    # The reference computes the graph as written, sharing no rewrite with the engine it judges.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def command(braid: Braid, path: Path) -> Model:
    """Each call is a process of its own."""
    names = [output.name for output in interface(path).output]

    def run(inputs: Inputs) -> Outputs:
        with tempfile.TemporaryDirectory() as folder:
            files = {name: Path(folder, f"input_{k}.npy") for k, name in enumerate(inputs)}
            for name, file in files.items():
                np.save(file, np.ascontiguousarray(inputs[name]))
            braid.run_files(path, files, Path(folder))
            return {name: np.load(Path(folder, f"output_{k}.npy")) for k, name in enumerate(names)}

    return run


def _error(actual: Array, expected: Array) -> float:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return np.inf
    wanted = expected.astype(np.float64)
    share = np.abs(actual - wanted).max() / np.ptp(wanted)
    return float(np.nan_to_num(share, nan=np.inf, posinf=np.inf))


def error(actual: Outputs, expected: Outputs) -> float:
    """The largest error of any output, as a share of that output's range.

    A wrong shape or type, a NaN, or an output with no range gives an infinite one.
    """
    return max(_error(actual[name], value) for name, value in expected.items())
