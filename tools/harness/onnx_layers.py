"""Writes a network as an ONNX model."""

import math
from collections.abc import Sequence

import numpy as np
import onnx

from .arrays import Array, Shape
from .builder import FLOAT, Builder
from .layers import EPSILON, Layer, Network, Value, Weights

_FIRST_OPSET_WITH_GELU = 20


class OnnxLayers:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._node = builder.node

    def constant(self, value: Array) -> Value:
        return self._builder.constant(value)

    def dense(self, weight: Array, bias: Array) -> Layer:
        return lambda x: self.add(self.matmul(x, self.constant(weight)), self.constant(bias))

    def conv(self, weight: Array, bias: Array, stride: int) -> Layer:
        w, b, pad = self.constant(weight), self.constant(bias), weight.shape[-1] // 2
        return lambda x: self._node("Conv", x, w, b, strides=[stride] * 2, pads=[pad] * 4)

    def layer_norm(self, scale: Array, bias: Array) -> Layer:
        s, b = self.constant(scale), self.constant(bias)
        return lambda x: self._node("LayerNormalization", x, s, b, epsilon=EPSILON)

    def embedding(self, table: Array) -> Layer:
        return lambda ids: self._node("Gather", self.constant(table), ids)

    def _reshape(self, x: Value, *shape: int) -> Value:
        return self._node("Reshape", x, self.constant(np.array(shape, np.int64)))

    def attention(self, qkv: Sequence[Value], mask: Value, heads: int, head_width: int) -> Value:
        q, k, v = (self._reshape(x, 0, 0, heads, head_width) for x in qkv)
        scores = self.matmul(self.transpose(q, (0, 2, 1, 3)), self.transpose(k, (0, 2, 3, 1)))
        scale = self.constant(np.array(1 / math.sqrt(head_width), np.float32))
        shares = self._node("Softmax", self.add(self._node("Mul", scores, scale), mask))
        mixed = self.matmul(shares, self.transpose(v, (0, 2, 1, 3)))
        return self._reshape(self.transpose(mixed, (0, 2, 1, 3)), 0, 0, heads * head_width)

    def add(self, a: Value, b: Value) -> Value:
        return self._node("Add", a, b)

    def matmul(self, a: Value, b: Value) -> Value:
        return self._node("MatMul", a, b)

    def transpose(self, x: Value, order: Shape) -> Value:
        return self._node("Transpose", x, perm=order)

    def relu(self, x: Value) -> Value:
        return self._node("Relu", x)

    def gelu(self, x: Value) -> Value:
        return self._node("Gelu", x)

    def sigmoid(self, x: Value) -> Value:
        return self._node("Sigmoid", x)

    def concat(self, parts: Sequence[Value]) -> Value:
        return self._node("Concat", *parts, axis=1)

    def max_pool(self, x: Value, stride: int) -> Value:
        return self._node("MaxPool", x, kernel_shape=[3, 3], strides=[stride] * 2, pads=[1] * 4)

    def image_mean(self, x: Value) -> Value:
        return self._node("Flatten", self._node("GlobalAveragePool", x))


class GemmLayers(OnnxLayers):
    """For networks of matrices, whose dense layers PyTorch exports as Gemm."""

    def dense(self, weight: Array, bias: Array) -> Layer:
        w, b = self.constant(weight.T), self.constant(bias)
        return lambda x: self._node("Gemm", x, w, b, transB=1)


def build(
    network: Network,
    weights: Weights,
    inputs: Sequence[Shape | Array],
    floats: int = FLOAT,
) -> onnx.ModelProto:
    """Inputs are named x0, x1, ... Outputs, and inputs other than integers, have type `floats`."""
    builder = Builder("benchmark", _FIRST_OPSET_WITH_GELU)
    names = []
    for given in inputs:
        shape = given if isinstance(given, tuple) else given.shape
        integers = not isinstance(given, tuple) and given.dtype == np.int64
        names.append(builder.input(shape, onnx.TensorProto.INT64 if integers else floats))
    for name in network(OnnxLayers(builder), weights)(names):
        builder.output(name, None, floats)
    return builder.model
