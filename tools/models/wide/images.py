"""Classifiers with timm's trained weights, and segmenters with seeded ones."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import timm
import torch
import torchvision
from torch import nn

from tools.models.wide import pixels, seeded
from tools.models.zoo.exporters import Axes, Network

_BATCH, _ANY_SIZE = {0: "batch"}, {0: "batch", 2: "height", 3: "width"}


def _images(count: int, size: int) -> Any:
    return torch.from_numpy(pixels.noise(np.random.default_rng(0), count, size, size))


def _classifier(name: str, axes: Axes = _ANY_SIZE) -> Network:
    model = timm.create_model(name, pretrained=True).eval()
    inputs = {"image": (_images(2, 224), axes)}
    return Network(model, lambda x: [model(x["image"])], inputs, {"logits": _BATCH})


def resnet18() -> Network:
    return _classifier("resnet18.a1_in1k")


def resnet50() -> Network:
    return _classifier("resnet50.a1_in1k")


def mobilenetv2() -> Network:
    return _classifier("mobilenetv2_100.ra_in1k")


def mobilenetv3() -> Network:
    return _classifier("mobilenetv3_large_100.ra_in1k")


def efficientnet() -> Network:
    return _classifier("efficientnet_b0.ra_in1k")


def convnext() -> Network:
    return _classifier("convnext_tiny.fb_in1k")


def swin() -> Network:
    """Its windows are laid out for one size of image."""
    return _classifier("swin_tiny_patch4_window7_224.ms_in1k", _BATCH)


def _segmenter(model: Any, forward: Callable[[Any], Any], calibration: Any) -> Network:
    seeded.fit_statistics(model, lambda: forward(calibration))
    inputs = {"image": (_images(2, 96), _ANY_SIZE)}
    return Network(model, lambda x: [forward(x["image"])], inputs, {"masks": _ANY_SIZE})


def deeplabv3() -> Network:
    model = torchvision.models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None)
    return _segmenter(model, lambda image: model(image)["out"], _images(8, 256))


def _two_convs(inputs: int, outputs: int) -> Any:
    layers = (
        (nn.Conv2d(width, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())
        for width in (inputs, outputs)
    )
    return nn.Sequential(*itertools.chain(*layers))


def unet() -> Network:
    """Five levels, of 32 to 512 channels."""
    widths = 32, 64, 128, 256, 512
    down = nn.ModuleList(_two_convs(*pair) for pair in itertools.pairwise((3, *widths)))
    narrowing = list(itertools.pairwise(reversed(widths)))
    enlarge = nn.ModuleList(nn.ConvTranspose2d(*pair, 2, 2) for pair in narrowing)
    up = nn.ModuleList(_two_convs(*pair) for pair in narrowing)
    last = nn.Conv2d(widths[0], 2, 1)

    def forward(image: Any) -> Any:
        maps = [down[0](image)]
        for block in down[1:]:
            maps.append(block(nn.functional.max_pool2d(maps[-1], 2)))
        x = maps.pop()
        for transposed, block in zip(enlarge, up, strict=True):
            x = block(torch.cat([transposed(x), maps.pop()], 1))
        return last(x)

    return _segmenter(nn.ModuleList([down, enlarge, up, last]), forward, _images(2, 128))
