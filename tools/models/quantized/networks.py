"""The float32 CNNs that come from PyTorch."""

from pathlib import Path
from typing import Any

import timm
import torch
from torch import nn

from tools.harness.arrays import Array
from tools.models.zoo import exporters

_CLASSES, _BINS = 80, 16


def _export(module: Any, image: Array, path: Path) -> None:
    example: dict[str, tuple[Any, exporters.Axes]] = {"image": (torch.from_numpy(image), {})}
    network = exporters.Network(module, lambda x: [module(x["image"])], example, {"output": {}})
    exporters.export(network, "torchscript", path)


def mobilenetv2(images: Array, path: Path) -> None:
    _export(timm.create_model("mobilenetv2_100.ra_in1k", pretrained=True), images[0], path)


def _conv(inputs: int, outputs: int, size: int, stride: int = 1) -> Any:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    # Without momentum, one pass in training mode sets the statistics.
    norm = nn.BatchNorm2d(outputs, momentum=None)
    # A bias keeps SiLU nearer its linear part. Without, random layers amplify each other's errors.
    nn.init.ones_(norm.bias)
    return nn.Sequential(conv, norm, nn.SiLU())


class _Stage(nn.Module):  # type: ignore[misc]
    """Splits the channels, refines one half repeatedly, and joins every version."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1, *, residual: bool = False):
        super().__init__()
        half, self.residual = outputs // 2, residual
        self.first, self.last = _conv(inputs, outputs, 1), _conv((depth + 2) * half, outputs, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(_conv(half, half, 3), _conv(half, half, 3)) for _ in range(depth)
        )

    def forward(self, x: Any) -> Any:
        parts = list(self.first(x).split(self.first[0].out_channels // 2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]) if self.residual else block(parts[-1]))
        return self.last(torch.cat(parts, 1))


def _head(inputs: int, outputs: int) -> Any:
    last = nn.Conv2d(outputs, outputs, 1)
    return nn.Sequential(_conv(inputs, outputs, 3), _conv(outputs, outputs, 3), last)


class Yolo(nn.Module):  # type: ignore[misc]
    """YOLOv8n's layout. Each cell gives its distances to a box's sides, and a score by class."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = _conv(3, 16, 3, 2)
        self.backbone = nn.ModuleList(
            nn.Sequential(_conv(width // 2, width, 3, 2), _Stage(width, width, n, residual=True))
            for width, n in ((32, 1), (64, 2), (128, 2), (256, 1))
        )
        self.before_pools, self.after_pools = _conv(256, 128, 1), _conv(512, 256, 1)
        self.upward = nn.ModuleList([_Stage(384, 128), _Stage(192, 64)])
        self.shrink = nn.ModuleList([_conv(64, 64, 3, 2), _conv(128, 128, 3, 2)])
        self.downward = nn.ModuleList([_Stage(192, 128), _Stage(384, 256)])
        self.boxes = nn.ModuleList(_head(width, 4 * _BINS) for width in (64, 128, 256))
        self.scores = nn.ModuleList(_head(width, _CLASSES) for width in (64, 128, 256))

    def _pyramid(self, image: Any) -> list[Any]:
        maps = [self.stem(image)]
        for stage in self.backbone:
            maps.append(stage(maps[-1]))
        pools = [self.before_pools(maps.pop())]
        for _ in range(3):
            pools.append(nn.functional.max_pool2d(pools[-1], 5, 1, 2))
        coarse = [self.after_pools(torch.cat(pools, 1))]
        for stage in self.upward:
            larger = nn.functional.interpolate(coarse[-1], scale_factor=2.0)
            coarse.append(stage(torch.cat([larger, maps.pop()], 1)))
        levels = [coarse.pop()]
        for shrink, stage in zip(self.shrink, self.downward, strict=True):
            levels.append(stage(torch.cat([shrink(levels[-1]), coarse.pop()], 1)))
        return levels

    def forward(self, image: Any) -> Any:
        levels = self._pyramid(image)
        boxes, scores = (
            torch.cat([head(x).flatten(2) for head, x in zip(heads, levels, strict=True)], 2)
            for heads in (self.boxes, self.scores)
        )
        bins = torch.arange(_BINS, dtype=torch.float32).view(_BINS, 1)
        distances = (boxes.view(len(image), 4, _BINS, -1).softmax(2) * bins).sum(2)
        return torch.cat([distances, scores.sigmoid()], 1)


def yolo(images: Array, path: Path) -> None:
    """Its weights are seeded, and its batch normalization has the statistics of `images`."""
    torch.manual_seed(0)
    module = Yolo()
    with torch.no_grad():
        module(torch.from_numpy(images[:2, 0]))
    _export(module, images[0], path)
