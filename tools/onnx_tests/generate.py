"""Writes the node tests of the installed onnx package into the cache, and prints their folder.

The package has only the code that makes them. Each becomes a folder that `braid check` takes.
"""

import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
from onnx import numpy_helper
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests

from tools.models import cache
from tools.paths import CACHE

_CONVERTERS: dict[str, Callable[[Any, str], Any]] = {
    "tensor_type": numpy_helper.from_array,
    "sequence_type": numpy_helper.from_list,
    "optional_type": numpy_helper.from_optional,
    "map_type": numpy_helper.from_dict,
}
# ONNX's own runner allows a bfloat16 result two units in the last place.
_BFLOAT16_RTOL = 2**-6


def _serialized(value: object, info: onnx.ValueInfoProto) -> bytes:
    convert = _CONVERTERS[str(info.type.WhichOneof("value"))]
    proto = value if isinstance(value, onnx.TensorProto) else convert(value, info.name)
    return bytes(proto.SerializeToString())


def write_case(case: TestCase, folder: Path) -> None:
    assert case.model is not None
    assert case.data_sets is not None
    graph = case.model.graph
    folder.mkdir(parents=True)
    (folder / "model.onnx").write_bytes(case.model.SerializeToString())
    types = {output.type.tensor_type.elem_type for output in graph.output}
    rtol = max(case.rtol, _BFLOAT16_RTOL) if types == {onnx.TensorProto.BFLOAT16} else case.rtol
    (folder / "data.json").write_text(json.dumps({"rtol": rtol, "atol": case.atol}))
    for number, (inputs, outputs) in enumerate(case.data_sets):
        data_set = folder / f"test_data_set_{number}"
        data_set.mkdir()
        for role, values, infos in (
            ("input", inputs, graph.input),
            ("output", outputs, graph.output),
        ):
            for index, (value, info) in enumerate(zip(values, infos, strict=True)):
                (data_set / f"{role}_{index}.pb").write_bytes(_serialized(value, info))


def _write_all(folder: Path) -> None:
    # Some cases divide by zero or overflow on purpose.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        cases = load_model_tests(kind="node")
    for case in cases:
        write_case(case, folder / case.name)


def main() -> None:
    name = f"onnx-{onnx.__version__}-{cache.key([Path(__file__)])}"
    print(cache.prepare(CACHE / "onnx_tests" / name / "node", _write_all))


if __name__ == "__main__":
    main()
