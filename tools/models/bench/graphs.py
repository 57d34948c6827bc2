"""Made-up models, with seeded weights and inputs."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tools.models.bench.job import Array, Inputs

Made = tuple[onnx.ModelProto, Inputs]


class _Builder:
    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self._graph = onnx.GraphProto(name="graph")
        self._inputs: Inputs = {}

    def random(self, shape: Sequence[int], fan_in: int = 1) -> Array:
        return self.rng.standard_normal(shape, np.float32) / np.float32(math.sqrt(fan_in))

    def input(self, shape: Sequence[int]) -> str:
        name = f"x{len(self._inputs)}"
        self._inputs[name] = self.random(shape)
        self._graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        return name

    def constant(self, value: Array) -> str:
        name = f"w{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(value, name))
        return name

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"v{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def dense(self, x: str, before: int, after: int) -> str:
        weights, bias = self.random((after, before), before), self.random((after,), before)
        return self.node("Gemm", x, self.constant(weights), self.constant(bias), transB=1)

    def rotation(self, size: int) -> str:
        """Keeps a vector's length through any number of products."""
        return self.constant(np.linalg.qr(self.random((size, size)))[0])

    def finish(self, *outputs: str, rank: int = 2) -> Made:
        self._graph.output.extend(
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None] * rank)
            for name in outputs
        )
        opsets = [helper.make_opsetid("", 17)]
        return helper.make_model(self._graph, ir_version=8, opset_imports=opsets), self._inputs


def ranking() -> Made:
    """32 towers of three layers, each on features of its own width, score 32 candidates."""
    towers, candidates, embedding = 32, 32, 32
    b = _Builder()
    embeddings = []
    for width in itertools.islice(itertools.cycle((64, 96, 128, 192)), towers):
        x = b.node("Relu", b.dense(b.input((candidates, width)), width, 256))
        x = b.dense(b.node("Relu", b.dense(x, 256, 128)), 128, embedding)
        scale, bias = (b.constant(b.random((embedding,))) for _ in range(2))
        embeddings.append(b.node("LayerNormalization", x, scale, bias))
    joined = b.node("Relu", b.dense(b.node("Concat", *embeddings, axis=1), towers * embedding, 256))
    return b.finish(b.node("Sigmoid", b.dense(joined, 256, 1)))


def matmul(a: Sequence[int], b: Sequence[int], *, constant: bool) -> Made:
    g = _Builder()
    left, right = g.input(a), g.constant(g.random(b)) if constant else g.input(b)
    return g.finish(g.node("MatMul", left, right), rank=max(len(a), len(b)))


def branches() -> Made:
    """16 chains of 8 products and Tanh, around [16,128] x [128,128]. No two have the same shape."""
    b = _Builder()
    outputs = []
    for rows, width in itertools.product((8, 12, 20, 24), (96, 112, 144, 160)):
        x = b.input((rows, width))
        for _ in range(8):
            x = b.node("Tanh", b.node("MatMul", x, b.constant(b.random((width, width), width))))
        outputs.append(x)
    return b.finish(*outputs)


def tiny_products(steps: int) -> Made:
    b = _Builder()
    x = b.input((1, 4))
    for _ in range(steps):
        x = b.node("MatMul", x, b.rotation(4))
    return b.finish(x)


def tiny_gathers(steps: int) -> Made:
    b = _Builder()
    x = b.input((8, 1))
    for _ in range(steps):
        x = b.node("Gather", x, b.constant(b.rng.permutation(8)))
    return b.finish(x)


def tangle(nodes: int) -> Made:
    """16 lanes of products, sums and Tanh. Each sum reads another lane, so that streams wait."""
    b = _Builder()
    lanes = [b.input((4, 16)) for _ in range(16)]
    rotations = [b.rotation(16) for _ in lanes]
    for index in range(nodes // 3):
        lane, other = index % len(lanes), b.rng.integers(len(lanes))
        product = b.node("MatMul", lanes[lane], rotations[b.rng.integers(len(rotations))])
        lanes[lane] = b.node("Tanh", b.node("Add", product, lanes[other]))
    return b.finish(b.node("Concat", *lanes, axis=0))
