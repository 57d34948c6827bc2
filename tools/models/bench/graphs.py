"""Made-up models, with seeded weights and inputs."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import onnx

from tools.harness import networks
from tools.harness.arrays import Array, Inputs
from tools.harness.builder import Builder
from tools.harness.onnx_layers import GemmLayers

Made = tuple[onnx.ModelProto, Inputs]


class _Builder(Builder):
    def __init__(self) -> None:
        super().__init__("graph")
        self.rng = np.random.default_rng(0)
        self._inputs: Inputs = {}

    def random(self, shape: Sequence[int], fan_in: int = 1) -> Array:
        return self.rng.standard_normal(shape, np.float32) / np.float32(math.sqrt(fan_in))

    def random_input(self, shape: Sequence[int]) -> str:
        name = self.input(shape)
        self._inputs[name] = self.random(shape)
        return name

    def rotation(self, size: int) -> str:
        """Keeps a vector's length through any number of matmuls."""
        return self.constant(np.linalg.qr(self.random((size, size)))[0])

    def finish(self, *outputs: str, rank: int = 2) -> Made:
        for name in outputs:
            self.output(name, [None] * rank)
        return self.model, self._inputs


def ranking() -> Made:
    """32 towers, each on features of its own width, score 32 candidates."""
    b, widths = _Builder(), (64, 96, 128, 192) * 8
    forward = networks.ranking(widths, GemmLayers(b), b.random)
    return b.finish(*forward([b.random_input((32, width)) for width in widths]))


def matmul(a: Sequence[int], b: Sequence[int], *, constant: bool) -> Made:
    g = _Builder()
    left, right = g.random_input(a), g.constant(g.random(b)) if constant else g.random_input(b)
    return g.finish(g.node("MatMul", left, right), rank=max(len(a), len(b)))


def lstm(steps: int) -> Made:
    b, width = _Builder(), 128
    weights = [b.constant(b.random((1, 4 * width, width), 2 * width)) for _ in range(2)]
    x = b.random_input((steps, 1, width))
    return b.finish(b.node("LSTM", x, *weights, hidden_size=width), rank=4)


def stft(samples: int) -> Made:
    b = _Builder()
    hop, window = b.constant(np.array(256)), b.constant(np.hanning(512).astype(np.float32))
    return b.finish(b.node("STFT", b.random_input((1, samples, 1)), hop, window), rank=4)


def branches() -> Made:
    """16 chains of 8 matmuls and Tanh, around [16,128] x [128,128]. No two have the same shape."""
    b = _Builder()
    outputs = []
    for rows, width in itertools.product((8, 12, 20, 24), (96, 112, 144, 160)):
        x = b.random_input((rows, width))
        for _ in range(8):
            x = b.node("Tanh", b.node("MatMul", x, b.constant(b.random((width, width), width))))
        outputs.append(x)
    return b.finish(*outputs)


def tiny_matmuls(steps: int) -> Made:
    b = _Builder()
    x = b.random_input((1, 4))
    for _ in range(steps):
        x = b.node("MatMul", x, b.rotation(4))
    return b.finish(x)


def tiny_gathers(steps: int) -> Made:
    b = _Builder()
    x = b.random_input((8, 1))
    for _ in range(steps):
        x = b.node("Gather", x, b.constant(b.rng.permutation(8)))
    return b.finish(x)


def tangle(nodes: int) -> Made:
    """16 lanes of matmuls, sums and Tanh. Each sum reads another lane, so that streams wait."""
    b = _Builder()
    lanes = [b.random_input((4, 16)) for _ in range(16)]
    rotations = [b.rotation(16) for _ in lanes]
    for index in range(nodes // 3):
        lane, other = index % len(lanes), b.rng.integers(len(lanes))
        mixed = b.node("MatMul", lanes[lane], rotations[b.rng.integers(len(rotations))])
        lanes[lane] = b.node("Tanh", b.node("Add", mixed, lanes[other]))
    return b.finish(b.node("Concat", *lanes, axis=0))
