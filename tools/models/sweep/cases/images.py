"""Convolutions, pooling and samplers."""

import math
from functools import partial
from typing import Any

import numpy as np

from tools.harness.arrays import Shape
from tools.models.sweep.entry import Entry
from tools.models.sweep.graph import F16, F32, I64, U8, Graph


def _signal(g: Graph) -> Shape:
    return 1, g.extent(32, 128), g.extent(256, 2000)


def _volume(g: Graph) -> Shape:
    return 1, g.extent(16, 32), g.extent(6, 16), g.extent(12, 32), g.extent(12, 32)


def _maps(g: Graph, rank: int, channels: int = 0) -> Shape:
    return _signal(g) if rank == 3 else _volume(g) if rank == 5 else g.maps(channels)


def _window(rank: int, size: int, stride: int, dilation: int = 1) -> dict[str, Any]:
    axes = rank - 2
    window = {"kernel_shape": [size] * axes, "strides": [stride] * axes}
    window["pads"] = [(size - 1) // 2 * dilation] * 2 * axes
    return window | ({"dilations": [dilation] * axes} if dilation > 1 else {})


def _conv(
    g: Graph, size: int, stride: int = 1, dilation: int = 1, rank: int = 4, **attributes: Any
) -> None:
    shape, outputs = _maps(g, rank), g.extent(32, 64)
    taps = shape[1], *[size] * (rank - 2)
    operands = g.image(shape), g.weights((outputs, *taps), math.prod(taps)), g.table((outputs,))
    g.run_to_image(*operands, rank=rank, **_window(rank, size, stride, dilation), **attributes)


def _stem(g: Graph) -> None:
    side = g.extent(64, 224)
    g.run_to_image(g.image((1, 3, side, side)), g.weights((64, 3, 7, 7), 147), **_window(4, 7, 2))


def _grouped(g: Graph, size: int, stride: int = 1, width: int = 1, rank: int = 4) -> None:
    """Each group has `width` channels."""
    shape = _maps(g, rank, 0 if width == 1 else g.pick(32, 128))
    taps = width, *[size] * (rank - 2)
    operands = g.image(shape), g.weights((shape[1], *taps), math.prod(taps)), g.table(shape[1:2])
    g.run_to_image(*operands, rank=rank, group=shape[1] // width, **_window(rank, size, stride))


def _conv_transpose(g: Graph, size: int, stride: int, rank: int = 4) -> None:
    shape, axes = _maps(g, rank), rank - 2
    weights = g.weights((shape[1], g.extent(16, 32), *[size] * axes), shape[1])
    window = {"strides": [stride] * axes, "pads": [(size - stride) // 2] * 2 * axes}
    g.run_to_image(g.image(shape), weights, rank=rank, **window)


def _deform(g: Graph) -> None:
    _, channels, height, width = shape = 1, g.extent(16, 64), g.extent(16, 40), g.extent(16, 40)
    weights = g.weights((channels, channels, 3, 3), 9 * channels)
    g.run_to_image(g.image(shape), weights, g.image((1, 18, height, width)), **_window(4, 3, 1))


def _causal_conv(g: Graph) -> None:
    shape = _signal(g)
    g.run(g.data(shape), g.weights((shape[1], 1, 4), 4), outputs=2, activation="silu")


def _pool(g: Graph, size: int, stride: int, rank: int = 4) -> None:
    g.run_to_image(g.image(_maps(g, rank)), rank=rank, **_window(rank, size, stride))


def _on_maps(g: Graph) -> None:
    g.run_to_image(g.image(g.maps()))


def _unpool(g: Graph) -> None:
    _, channels, height, width = shape = g.maps()
    rows = 2 * np.arange(channels * height).reshape(1, channels, height, 1)
    rows, columns = (even + g.random(shape, I64, (0, 2)) for even in (rows, 2 * np.arange(width)))
    g.run(g.data(shape), g.feed(rows * 2 * width + columns), **_window(4, 2, 2))


def _col2im(g: Graph) -> None:
    _, channels, height, width = g.maps(g.extent(8, 32))
    columns = g.data((1, 9 * channels, height * width))
    g.run(columns, g.ints(height, width), g.ints(3, 3), pads=[1] * 4)


def _resize(g: Graph, factor: float, rank: int = 4, **attributes: Any) -> None:
    shape = _maps(g, rank)
    sizes = g.ints(*shape[:2], *(round(extent * factor) for extent in shape[2:]))
    g.run_to_image(g.image(shape), "", "", sizes, rank=rank, **attributes)


def _shrink(g: Graph, **attributes: Any) -> None:
    picture, side = g.image((1, 3, g.extent(120, 720), g.extent(160, 1280))), g.pick(64, 224)
    g.run_to_image(picture, "", "", g.ints(1, 3, side, side), mode="linear", **attributes)


def _upsample(g: Graph) -> None:
    g.run_to_image(g.image(g.maps()), g.constant(np.array([1, 1, 2, 2], F32)))


def _grid_sample(g: Graph, rank: int = 4, channels: int = 0, **attributes: Any) -> None:
    shape = _maps(g, rank, channels)
    grid = g.data((1, *shape[2:], rank - 2), bounds=(-1.05, 1.05))
    g.run_to_image(g.image(shape), grid, rank=rank, **attributes)


def _affine_grid(g: Graph) -> None:
    g.run(g.data((2, 2, 3)), g.ints(2, 3, g.extent(64, 400), g.extent(64, 400)))


def _regions(g: Graph) -> tuple[str, Any]:
    """Feature maps, and the corners of boxes on them."""
    shape = 1, g.extent(32, 256), g.extent(40), g.extent(40)
    corners = g.random((g.extent(16, 100), 2), bounds=(0, 16))
    boxes = np.concatenate([corners, corners + g.random(corners.shape, bounds=(2, 14))], 1)
    return g.image(shape), boxes


def _roi_align(g: Graph, samples: int) -> None:
    maps, boxes = _regions(g)
    images = g.feed(np.zeros(len(boxes), I64))
    size = {"output_height": 7, "output_width": 7}
    g.run_to_image(maps, g.feed(boxes), images, sampling_ratio=samples, **size)


def _roi_pool(g: Graph) -> None:
    maps, boxes = _regions(g)
    g.run_to_image(maps, g.feed(np.pad(boxes, ((0, 0), (1, 0)))), pooled_shape=[7, 7])


def _both_layouts(ops: str, form: str, build: Any, **options: Any) -> Entry:
    return Entry(ops, form, build, nhwc=True, **options)


ENTRIES = (
    _both_layouts("Conv", "1x1", partial(_conv, size=1)),
    _both_layouts("Conv", "3x3", partial(_conv, size=3), types=(F32, F16)),
    _both_layouts("Conv", "3x3 stride 2", partial(_conv, size=3, stride=2)),
    _both_layouts("Conv", "3x3 dilated", partial(_conv, size=3, dilation=12)),
    _both_layouts("Conv", "7x7 of RGB", _stem),
    _both_layouts("Conv", "3x3 grouped", partial(_grouped, size=3, width=8)),
    _both_layouts("Conv", "3x3 depthwise", partial(_grouped, size=3)),
    _both_layouts("Conv", "5x5 depthwise stride 2", partial(_grouped, size=5, stride=2)),
    _both_layouts("Conv", "7x7 depthwise", partial(_grouped, size=7)),
    _both_layouts("Conv", "1-D", partial(_conv, size=7, dilation=3, rank=3)),
    _both_layouts("Conv", "1-D depthwise", partial(_grouped, size=31, rank=3)),
    _both_layouts("Conv", "3-D", partial(_conv, size=3, rank=5)),
    _both_layouts("com.microsoft.FusedConv", "", partial(_conv, size=3, activation="Relu")),
    _both_layouts("ConvTranspose", "2x2", partial(_conv_transpose, size=2, stride=2)),
    _both_layouts("ConvTranspose", "4x4", partial(_conv_transpose, size=4, stride=2)),
    _both_layouts("ConvTranspose", "1-D", partial(_conv_transpose, size=16, stride=8, rank=3)),
    _both_layouts("DeformConv", "", _deform),
    Entry("CausalConvWithState", "", _causal_conv, opset=27),
    _both_layouts("MaxPool", "3x3 stride 2", partial(_pool, size=3, stride=2), types=(F32, U8)),
    _both_layouts("MaxPool AveragePool LpPool", "2x2", partial(_pool, size=2, stride=2)),
    _both_layouts("MaxPool AveragePool", "5x5", partial(_pool, size=5, stride=1)),
    _both_layouts("MaxPool AveragePool", "1-D", partial(_pool, size=3, stride=2, rank=3)),
    _both_layouts("MaxPool AveragePool", "3-D", partial(_pool, size=3, stride=2, rank=5)),
    Entry(
        "MaxPool", "with indices", lambda g: g.run(g.data(g.maps()), outputs=2, **_window(4, 2, 2))
    ),
    _both_layouts("GlobalAveragePool GlobalMaxPool GlobalLpPool", "", _on_maps),
    Entry("MaxUnpool", "", _unpool),
    Entry("Col2Im", "", _col2im),
    _both_layouts("Resize", "nearest", partial(_resize, factor=2), types=(F32, U8)),
    _both_layouts("Resize", "linear", partial(_resize, factor=2, mode="linear"), types=(F32, F16)),
    _both_layouts("Resize", "cubic", partial(_resize, factor=1.5, mode="cubic")),
    _both_layouts("Resize", "1-D linear", partial(_resize, factor=3, rank=3, mode="linear")),
    _both_layouts("Resize", "3-D linear", partial(_resize, factor=2, rank=5, mode="linear")),
    # In float32, a coordinate near 1,000 is itself uncertain by 1e-4 of a pixel.
    _both_layouts("Resize", "shrinking RGB", _shrink, types=(F32, U8), steps=1, tolerance=5e-4),
    _both_layouts("Resize", "antialiasing RGB", partial(_shrink, antialias=1), tolerance=5e-4),
    _both_layouts("Upsample", "", _upsample, opset=9),
    _both_layouts("GridSample", "linear", _grid_sample),
    _both_layouts("GridSample", "linear RGB", partial(_grid_sample, channels=3)),
    _both_layouts("GridSample", "cubic", partial(_grid_sample, mode="cubic")),
    _both_layouts("GridSample", "3-D", partial(_grid_sample, rank=5)),
    Entry("AffineGrid", "", _affine_grid),
    _both_layouts("RoiAlign", "2 samples", partial(_roi_align, samples=2)),
    _both_layouts("RoiAlign", "adaptive", partial(_roi_align, samples=0)),
    _both_layouts("MaxRoiPool", "", _roi_pool),
)
