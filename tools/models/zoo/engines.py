"""Braid and ONNX Runtime behind one signature, and the distance between their results."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

from tools.harness import arrays
from tools.harness.arrays import Array, Inputs
from tools.harness.reference import load
from tools.models.braid import Braid

Outputs = dict[str, Array]
Model = Callable[[Inputs], Outputs]
Engine = Callable[[Path], Model]


def interface(path: Path) -> onnx.GraphProto:
    """The inputs and outputs of a model, in a graph of no nodes."""
    graph = onnx.load(path, load_external_data=False).graph
    return onnx.GraphProto(input=graph.input, output=graph.output)


def reference(path: Path) -> Model:
    return load(path, threads=1)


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


def distance(actual: Outputs, expected: Outputs) -> float:
    """`arrays.error`, with the outputs paired by name."""
    return arrays.error([actual[name] for name in expected], list(expected.values()))
