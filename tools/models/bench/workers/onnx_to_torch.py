"""Runs the few operators of the CNNs and the made-up graphs as PyTorch's own functions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from torch.nn import functional

from tools.harness.torch_layers import channels_last

Function = Callable[..., Any]


def _windowed(function: Function, attributes: dict[str, Any], fill: float) -> Function:
    """PyTorch pads both ends alike, so other padding is a step of its own."""
    top, left, bottom, right = attributes.get("pads", [0] * 4)
    function = partial(function, stride=attributes.get("strides", [1, 1]))
    if (top, left) == (bottom, right):
        return partial(function, padding=(top, left))
    return lambda x, *rest: function(
        functional.pad(x, (left, right, top, bottom), value=fill), *rest
    )


def _average_pool(attributes: dict[str, Any]) -> Function:
    """For a window that covers the image, as the `light` models have."""
    size = attributes["kernel_shape"]

    def pool(x: Any) -> Any:
        if x.shape[2] > size[0] or x.shape[3] > size[1]:
            raise ValueError(f"an AveragePool of {size} does not cover {x.shape}")
        return functional.adaptive_avg_pool2d(x, 1)

    return pool


def _function(node: onnx.NodeProto) -> Function:
    a = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    epsilon = a.get("epsilon", 1e-5)
    match node.op_type:
        case "Conv":
            return _windowed(partial(functional.conv2d, groups=a.get("group", 1)), a, 0)
        case "MaxPool":
            pool = partial(functional.max_pool2d, kernel_size=a["kernel_shape"])
            return _windowed(pool, a, -torch.inf)
        case "AveragePool":
            return _average_pool(a)
        case "GlobalAveragePool":
            return partial(functional.adaptive_avg_pool2d, output_size=1)
        case "BatchNormalization":
            return lambda x, scale, bias, mean, variance: functional.batch_norm(
                x, mean, variance, scale, bias, eps=epsilon
            )
        case "LayerNormalization":
            return lambda x, scale, bias: functional.layer_norm(
                x, scale.shape, scale, bias, epsilon
            )
        case "LRN":
            return lambda x: functional.local_response_norm(
                x, a["size"], a["alpha"], a["beta"], a["bias"]
            )
        case "Gemm" if a == {"transB": 1}:
            return functional.linear  # type: ignore[no-any-return]
        case "Concat":
            return lambda *parts: torch.cat(parts, a["axis"])
        case "Reshape":
            return lambda x, shape: x.reshape(shape)
        case "Flatten":
            return lambda x: x.flatten(1)
        case "Dropout":
            return lambda x: x
        case "Add" | "MatMul" | "Relu" | "Sigmoid" | "Tanh":
            return getattr(torch, node.op_type.lower())  # type: ignore[no-any-return]
    raise ValueError(f"no translation for {node.op_type} with {a}")


def translate(path: str) -> Callable[[dict[str, Any]], list[Any]]:
    """Convolutions get their images and filters with channels last."""
    graph = onnx.load(path).graph
    convolves = any(node.op_type == "Conv" for node in graph.node)
    arrange = channels_last if convolves else lambda x: x
    constants = {}
    for tensor in graph.initializer:
        value = numpy_helper.to_array(tensor)
        is_shape = tensor.data_type == onnx.TensorProto.INT64
        constants[tensor.name] = value.tolist() if is_shape else arrange(torch.tensor(value))
    last_reader = {name: index for index, node in enumerate(graph.node) for name in node.input}
    steps = [
        (
            _function(node),
            list(node.input),
            node.output[0],
            {name for name in node.input if last_reader[name] == index},
        )
        for index, node in enumerate(graph.node)
    ]
    outputs = [output.name for output in graph.output]

    def compute(inputs: dict[str, Any]) -> list[Any]:
        values = constants | {name: arrange(x) for name, x in inputs.items()}
        for function, operands, result, dead in steps:
            values[result] = function(*[values[name] for name in operands])
            for name in dead:
                del values[name]
        return [values[name] for name in outputs]

    return compute
