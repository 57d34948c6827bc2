"""A model with inputs and ONNX Runtime's outputs, in the folder layout that `braid check` reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnx import numpy_helper

from tools.harness import reference
from tools.harness.arrays import Array, Inputs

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
        """Writes one data set for each of `all_inputs`, which are in the model's order."""
        run = reference.load(self.model)
        for index, inputs in enumerate(all_inputs):
            folder = self.folder / f"test_data_set_{index}"
            folder.mkdir()
            for position, (name, value) in enumerate(inputs.items()):
                _write(folder / f"input_{position}.pb", name, value)
            ((name, output),) = run(inputs).items()
            _write(folder / "output_0.pb", name, output)
