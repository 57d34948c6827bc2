"""The onnx package's `light` CNNs, with random weights and without their final Softmax.

They ship with each weight filled with one constant, so a kernel that mixed up channels would still
produce the right answer.
"""

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tools.harness.arrays import Array

NAMES = (
    "bvlc_alexnet",
    "densenet121",
    "inception_v1",
    "inception_v2",
    "resnet50",
    "shufflenet",
    "squeezenet",
    "vgg19",
    "zfnet512",
)

_FOLDER = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"


def _weight_shapes(graph: onnx.GraphProto) -> dict[str, tuple[int, ...]]:
    # The few stored weights are replaced too: trained statistics do not fit random filters.
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    shapes = {name: value.shape for name, value in stored.items() if value.dtype == np.float32}
    for node in graph.node:
        if node.op_type == "ConstantOfShape":
            shapes[node.output[0]] = tuple(stored[node.input[0]].tolist())
    return shapes


def _draw(rng: np.random.Generator, shape: tuple[int, ...], op: str, operand: int) -> Array:
    """Values that keep activations at about the same size from layer to layer."""
    match op, operand:
        case ("Conv" | "Gemm", 1):
            # Every Gemm here has transB, so the last axes are the ones summed over. The 2 makes up
            # for the half that Relu drops.
            fan_in = math.prod(shape[1:]) if op == "Conv" else shape[-1]
            return rng.standard_normal(shape, np.float32) * np.float32(math.sqrt(2 / fan_in))
        case ("BatchNormalization", 1 | 4) | ("Mul", 1):
            return rng.uniform(0.75, 1.25, shape).astype(np.float32)
        case ("Conv" | "Gemm", 2) | ("BatchNormalization", 2 | 3) | ("Add", 1):
            return rng.normal(0, 0.05, shape).astype(np.float32)
    raise ValueError(f"no distribution for operand {operand} of {op}")


def _randomize(graph: onnx.GraphProto) -> None:
    shapes = _weight_shapes(graph)
    nodes = [node for node in graph.node if node.op_type != "ConstantOfShape"]
    readers = {name: (node, i) for node in nodes for i, name in enumerate(node.input)}
    kept = [t for t in graph.initializer if t.name in readers and t.name not in shapes]
    weights = {tensor.name for tensor in graph.initializer}
    images = [value for value in graph.input if value.name not in weights]
    for field in ("node", "input", "initializer"):
        graph.ClearField(field)
    graph.node.extend(nodes)
    graph.input.extend(images)
    graph.initializer.extend(kept)

    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        if name not in readers:
            continue
        reader, operand = readers[name]
        while reader.op_type in ("Reshape", "Unsqueeze"):
            reader, operand = readers[reader.output[0]]
        values = _draw(rng, shape, reader.op_type, operand)
        graph.initializer.append(numpy_helper.from_array(values, name))

    # These models are IR version 3, in which every initializer is also an input.
    graph.input.extend(
        helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in graph.initializer
    )


def build(name: str) -> onnx.ModelProto:
    model = onnx.load(_FOLDER / f"light_{name}.onnx")
    _randomize(model.graph)
    if model.graph.node[-1].op_type == "Softmax":
        model.graph.output[0].name = model.graph.node.pop().input[0]
    return model
