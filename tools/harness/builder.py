"""Writes an ONNX model a node at a time."""

from collections.abc import Sequence
from typing import Any

import onnx
from onnx import helper, numpy_helper

from .arrays import Array

FLOAT = onnx.TensorProto.FLOAT


class Builder:
    """Values are names. Unless given one, inputs are x0, x1, ... and the rest are numbered too."""

    def __init__(self, name: str, opset: int = 17) -> None:
        opsets = [helper.make_opsetid("", opset)]
        version = helper.find_min_ir_version_for(opsets)
        self.model = onnx.ModelProto(ir_version=version, opset_import=opsets)
        self._graph = self.model.graph
        self._graph.name = name

    def input(self, shape: Sequence[int], element: int = FLOAT, name: str = "") -> str:
        name = name or f"x{len(self._graph.input)}"
        self._graph.input.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def constant(self, value: Array, name: str = "") -> str:
        name = name or f"w{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(value, name))
        return name

    def node(self, op: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        """Its one output has its name."""
        name = name or f"v{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def output(self, name: str, shape: Sequence[int | None] | None, element: int = FLOAT) -> None:
        self._graph.output.append(helper.make_tensor_value_info(name, element, shape))
