"""A model with inputs and ONNX Runtime's outputs, in the folder layout that `braid check` reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import numpy_helper

Array = NDArray[Any]
Inputs = dict[str, Array]

TOLERANCE = 1e-4


def _read(path: Path) -> Array:
    return numpy_helper.to_array(onnx.load_tensor(path))


def _write(path: Path, name: str, value: Array) -> None:
    onnx.save_tensor(numpy_helper.from_array(value, name), path)


@dataclass(frozen=True)
class DataSet:
    folder: Path

    def input_files(self) -> dict[str, Path]:
        return {onnx.load_tensor(p).name: p for p in sorted(self.folder.glob("input_*.pb"))}

    def inputs(self) -> Inputs:
        return {name: _read(path) for name, path in self.input_files().items()}

    def expected(self) -> Array:
        return _read(self.folder / "output_0.pb")

    def shape(self) -> str:
        """The first input's shape, such as 1x128."""
        return "x".join(map(str, onnx.load_tensor(self.folder / "input_0.pb").dims))

    def error(self, actual: Array) -> float:
        """The largest absolute error. A wrong shape or type, or a NaN, is an infinite one."""
        expected = self.expected()
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            return np.inf
        return float(np.nan_to_num(np.abs(actual - expected), nan=np.inf, posinf=np.inf).max())


@dataclass(frozen=True)
class Case:
    """The model has one output."""

    folder: Path

    @property
    def model(self) -> Path:
        return self.folder / "model.onnx"

    def data_sets(self) -> list[DataSet]:
        return [DataSet(folder) for folder in sorted(self.folder.glob("test_data_set_*"))]

    def data_set(self, shape: str) -> DataSet:
        return next(data for data in self.data_sets() if data.shape() == shape)

    def record(self, all_inputs: Sequence[Inputs]) -> None:
        """Writes one data set for each of `all_inputs`."""
        options = onnxruntime.SessionOptions()
        # The reference computes the graph as written, sharing no rewrite with the engine it judges.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(self.model, options)
        for index, inputs in enumerate(all_inputs):
            folder = self.folder / f"test_data_set_{index}"
            folder.mkdir()
            for position, spec in enumerate(session.get_inputs()):
                _write(folder / f"input_{position}.pb", spec.name, inputs[spec.name])
            (output,) = session.run(None, inputs)
            _write(folder / "output_0.pb", session.get_outputs()[0].name, output)
