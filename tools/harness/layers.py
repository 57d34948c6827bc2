"""The operations in which a network is written once, for ONNX and for PyTorch."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from .arrays import Array, Shape

Value = Any  # A name in an ONNX graph, or a PyTorch tensor.
Layer = Callable[[Value], Value]
Forward = Callable[[Sequence[Value]], list[Value]]
# The next weight: of this shape, and scaled for a sum of this many terms.
Weights = Callable[[Shape, int], Array]

EPSILON = 1e-5


class Layers(Protocol):
    """Methods that take arrays run once, before any timing."""

    def constant(self, value: Array) -> Value: ...

    def dense(self, weight: Array, bias: Array) -> Layer:
        """`weight` is inputs by outputs."""

    def conv(self, weight: Array, bias: Array, stride: int) -> Layer:
        """Pads by half the window."""

    def layer_norm(self, scale: Array, bias: Array) -> Layer: ...

    def embedding(self, table: Array) -> Layer: ...

    def attention(self, qkv: Sequence[Value], mask: Value, heads: int, head_width: int) -> Value:
        """On [batch, tokens, heads * head_width]. `mask` is added to the scores."""

    def add(self, a: Value, b: Value) -> Value: ...

    def matmul(self, a: Value, b: Value) -> Value: ...

    def transpose(self, x: Value, order: Shape) -> Value: ...

    def relu(self, x: Value) -> Value:
        """May overwrite `x`."""

    def gelu(self, x: Value) -> Value: ...

    def sigmoid(self, x: Value) -> Value: ...

    def concat(self, parts: Sequence[Value]) -> Value:
        """Along axis 1."""

    def max_pool(self, x: Value, stride: int) -> Value:
        """Over 3x3 windows, padded by 1."""

    def image_mean(self, x: Value) -> Value:
        """From [batch, channels, height, width] to [batch, channels]."""


Network = Callable[[Layers, Weights], Forward]


def random_weights() -> Weights:
    """Every call starts the same sequence again."""
    rng = np.random.default_rng(0)

    def draw(shape: Shape, fan_in: int) -> Array:
        return (2 * rng.random(shape, np.float32) - 1) * np.float32(math.sqrt(3 / fan_in))

    return draw
