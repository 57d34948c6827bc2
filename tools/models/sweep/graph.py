"""Writes the model of one case: an operator, its operands, and seeded inputs for it."""

import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper

from tools.harness.arrays import Array, Inputs, Shape
from tools.harness.builder import Builder

F16, F32, F64 = np.float16, np.float32, np.float64
BOOL, U8, I8, I32, I64 = np.bool_, np.uint8, np.int8, np.int32, np.int64

Bounds = tuple[float, float]

_MICROSOFT = "com.microsoft"
_JITTER = 0.2


def element(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Graph(Builder):
    """The operator on trial is `op`, and its data is of `dtype` unless a case says otherwise."""

    def __init__(
        self, op: str, dtype: DTypeLike, *, opset: int, large: bool, nhwc: bool, seed: str
    ) -> None:
        super().__init__(op)
        self.model.ir_version, self.model.opset_import[0].version = 11, opset
        self.model.opset_import.append(helper.make_opsetid(_MICROSOFT, 1))
        self.op, self.dtype, self.large = op, np.dtype(dtype), large
        self.rng = np.random.default_rng(zlib.crc32(seed.encode()))
        self.inputs: Inputs = {}
        self._nhwc = nhwc

    def pick(self, small: int, large: int) -> int:
        return large if self.large else small

    def extent(self, small: int, large: int = 0) -> int:
        """Half of the draws keep the round number that models prefer. The rest lie near it."""
        usual = self.pick(small, large or small)
        near = round(usual * self.rng.uniform(1 - _JITTER, 1 + _JITTER))
        return usual if self.rng.integers(2) else max(near, 1)

    def tokens(self) -> Shape:
        """A transformer's [batch, tokens, width]."""
        return self.pick(1, 4), self.extent(48, 256), self.extent(384, 768)

    def maps(self, channels: int = 0) -> Shape:
        """A CNN's [1, channels, height, width]."""
        return 1, channels or self.extent(32, 96), self.extent(24, 80), self.extent(24, 80)

    def random(
        self, shape: Sequence[int], dtype: DTypeLike | None = None, bounds: Bounds | None = None
    ) -> Array:
        """Within [low, high). Without bounds, floats are normal, and integers have 8 bits."""
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        if dtype == BOOL:
            return np.asarray(self.rng.random(shape) < 0.5)
        if dtype.kind != "f":
            low, high = bounds or ((0, 256) if dtype.kind == "u" else (-128, 128))
            return np.asarray(self.rng.integers(int(low), int(high), shape), dtype)
        if bounds:
            return np.asarray(self.rng.uniform(*bounds, shape), dtype)
        return np.asarray(self.rng.standard_normal(shape, F32), dtype)

    def feed(self, value: Array) -> str:
        name = self.input(value.shape, element(value.dtype))
        self.inputs[name] = value
        return name

    def data(
        self, shape: Sequence[int], dtype: DTypeLike | None = None, bounds: Bounds | None = None
    ) -> str:
        return self.feed(self.random(shape, dtype, bounds))

    def image(
        self, shape: Sequence[int], dtype: DTypeLike | None = None, bounds: Bounds | None = None
    ) -> str:
        """A channels-last case feeds it in that order, through a Transpose."""
        if not self._nhwc:
            return self.data(shape, dtype, bounds)
        rank, x = len(shape), self.data((shape[0], *shape[2:], shape[1]), dtype, bounds)
        return self.node("Transpose", x, perm=[0, rank - 1, *range(1, rank - 1)])

    def table(
        self, shape: Sequence[int], dtype: DTypeLike | None = None, bounds: Bounds | None = None
    ) -> str:
        """A random constant."""
        return self.constant(self.random(shape, dtype, bounds))

    def weights(self, shape: Sequence[int], fan_in: int) -> str:
        return self.constant((self.random(shape) / math.sqrt(fan_in)).astype(self.dtype))

    def scalar(self, value: float, dtype: DTypeLike | None = None) -> str:
        return self.constant(np.array(value, self.dtype if dtype is None else dtype))

    def ints(self, *values: int) -> str:
        return self.constant(np.array(values, I64))

    def apply(self, *inputs: str, outputs: int = 1, **attributes: Any) -> list[str]:
        """Adds the operator on trial, and returns its outputs."""
        domain, _, op = self.op.rpartition(".")
        name = f"v{len(self.model.graph.node)}"
        names = [f"{name}_{k}" for k in range(outputs)]
        node = helper.make_node(op, inputs, names, name, domain=domain, **attributes)
        self.model.graph.node.append(node)
        return names

    def finish(self, *names: str) -> None:
        self.model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))

    def run(self, *inputs: str, outputs: int = 1, **attributes: Any) -> None:
        """Applies the operator, and makes its outputs the model's."""
        self.finish(*self.apply(*inputs, outputs=outputs, **attributes))

    def run_to_image(self, *inputs: str, rank: int = 4, **attributes: Any) -> None:
        """As `run`, but a channels-last case takes the output in that order."""
        (y,) = self.apply(*inputs, **attributes)
        self.finish(self.node("Transpose", y, perm=[0, *range(2, rank), 1]) if self._nhwc else y)


def body(
    inputs: dict[str, int], nodes: Sequence[onnx.NodeProto], outputs: dict[str, int]
) -> onnx.GraphProto:
    """A subgraph, whose inputs and outputs have these element types and any shape."""
    ins, outs = (
        [helper.make_tensor_value_info(name, kind, None) for name, kind in values.items()]
        for values in (inputs, outputs)
    )
    return helper.make_graph(nodes, "body", ins, outs)
