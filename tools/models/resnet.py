"""ResNet-50 as an ONNX graph, from timm's trained weights. Batch normalization is left unfolded."""

from typing import Any

import onnx
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from tools.harness.arrays import Array
from tools.harness.builder import Builder
from tools.models.images import IMAGE_SHAPE

_BLOCKS_PER_STAGE = (3, 4, 6, 3)


class _Builder(Builder):
    def __init__(self, weights: dict[str, Array]) -> None:
        super().__init__("resnet50")
        self._weights = weights

    def parameters(self, layer: str, *fields: str) -> list[str]:
        names = [f"{layer}.{field}" for field in fields]
        return [self.constant(self._weights[name], name) for name in names]

    def conv_norm(self, x: str, conv: str, norm: str, stride: int = 1) -> str:
        size = self._weights[f"{conv}.weight"].shape[-1]
        window: dict[str, Any] = {
            "kernel_shape": [size] * 2,
            "strides": [stride] * 2,
            "pads": [size // 2] * 4,
        }
        x = self.node("Conv", x, *self.parameters(conv, "weight"), name=conv, **window)
        statistics = self.parameters(norm, "weight", "bias", "running_mean", "running_var")
        return self.node("BatchNormalization", x, *statistics, name=norm, epsilon=1e-5)

    def relu(self, x: str) -> str:
        return self.node("Relu", x, name=f"{x}.relu")

    def bottleneck(self, x: str, block: str, stride: int) -> str:
        y = self.relu(self.conv_norm(x, f"{block}.conv1", f"{block}.bn1"))
        y = self.relu(self.conv_norm(y, f"{block}.conv2", f"{block}.bn2", stride))
        y = self.conv_norm(y, f"{block}.conv3", f"{block}.bn3")
        if f"{block}.downsample.0.weight" in self._weights:
            x = self.conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        return self.relu(self.node("Add", y, x, name=f"{block}.add"))


def build() -> onnx.ModelProto:
    b = _Builder(load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors")))
    x = b.relu(b.conv_norm(b.input(IMAGE_SHAPE, name="image"), "conv1", "bn1", stride=2))
    x = b.node("MaxPool", x, name="maxpool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate(_BLOCKS_PER_STAGE, start=1):
        for block in range(blocks):
            stride = 2 if stage > 1 and block == 0 else 1
            x = b.bottleneck(x, f"layer{stage}.{block}", stride)
    x = b.node("GlobalAveragePool", x, name="pool")
    x = b.node("Flatten", x, name="flatten")
    b.node("Gemm", x, *b.parameters("fc", "weight", "bias"), name="logits", transB=1)
    b.output("logits", [1, 1000])
    return b.model
