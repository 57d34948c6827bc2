"""ResNet-50 as an ONNX graph, from timm's trained weights. Batch normalization is left unfolded."""

from typing import Any

import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

from tools.models.case import Array
from tools.models.images import IMAGE_SHAPE

_BLOCKS_PER_STAGE = (3, 4, 6, 3)


class _Builder:
    def __init__(self, weights: dict[str, Array]) -> None:
        self._weights = weights
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []

    def node(self, op: str, name: str, inputs: list[str], **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def parameters(self, layer: str, *fields: str) -> list[str]:
        names = [f"{layer}.{field}" for field in fields]
        self.initializers += [numpy_helper.from_array(self._weights[name], name) for name in names]
        return names

    def conv_norm(self, x: str, conv: str, norm: str, stride: int = 1) -> str:
        size = self._weights[f"{conv}.weight"].shape[-1]
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        x = self.node("Conv", conv, [x, *self.parameters(conv, "weight")], **window)
        statistics = self.parameters(norm, "weight", "bias", "running_mean", "running_var")
        return self.node("BatchNormalization", norm, [x, *statistics], epsilon=1e-5)

    def relu(self, x: str) -> str:
        return self.node("Relu", f"{x}.relu", [x])

    def bottleneck(self, x: str, block: str, stride: int) -> str:
        y = self.relu(self.conv_norm(x, f"{block}.conv1", f"{block}.bn1"))
        y = self.relu(self.conv_norm(y, f"{block}.conv2", f"{block}.bn2", stride))
        y = self.conv_norm(y, f"{block}.conv3", f"{block}.bn3")
        if f"{block}.downsample.0.weight" in self._weights:
            x = self.conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        return self.relu(self.node("Add", f"{block}.add", [y, x]))


def build() -> onnx.ModelProto:
    b = _Builder(load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors")))
    x = b.relu(b.conv_norm("image", "conv1", "bn1", stride=2))
    x = b.node("MaxPool", "maxpool", [x], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate(_BLOCKS_PER_STAGE, start=1):
        for block in range(blocks):
            stride = 2 if stage > 1 and block == 0 else 1
            x = b.bottleneck(x, f"layer{stage}.{block}", stride)
    x = b.node("Flatten", "flatten", [b.node("GlobalAveragePool", "pool", [x])])
    b.node("Gemm", "logits", [x, *b.parameters("fc", "weight", "bias")], transB=1)

    graph = helper.make_graph(
        b.nodes,
        "resnet50",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, IMAGE_SHAPE)],
        [helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, [1, 1000])],
        b.initializers,
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
