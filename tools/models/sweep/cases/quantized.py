"""Quantized operators. Activations are uint8.

Weights are int8 within 7 bits, since without VNNI ONNX Runtime's sums of wider ones saturate.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tools.models.sweep.entry import Entry
from tools.models.sweep.graph import BOOL, F32, I8, I32, I64, U8, Graph

_SEVEN_BITS, _BLOCK, _STEP = (-64, 64), 32, 1 / 40
# An input that rounds the other way moves an output by about this share of the largest.
_ROUNDED_INPUTS = 1e-2


def _ms(*ops: str) -> str:
    return " ".join(f"com.microsoft.{op}" for op in ops)


def _grid(g: Graph, scale: float = _STEP, zero: int = 128) -> list[str]:
    """A scale and a zero point."""
    return [g.scalar(scale, F32), g.scalar(zero, U8)]


def _activations(g: Graph, shape: Sequence[int], scale: float = _STEP) -> list[str]:
    return [g.data(shape, U8), *_grid(g, scale)]


def _weights(g: Graph, shape: Sequence[int], fan_in: int) -> list[str]:
    scale = g.scalar(1 / (64 * math.sqrt(fan_in)), F32)
    return [g.table(shape, I8, _SEVEN_BITS), scale, g.scalar(0, I8)]


def _quantize(g: Graph) -> None:
    g.run(g.data(g.tokens()), *_grid(g))


def _per_channel(g: Graph) -> None:
    shape = g.maps()
    grids = g.table(shape[1:2], F32, (0.01, 0.04)), g.table(shape[1:2], I8, (-8, 8))
    g.run_to_image(g.image(shape), *grids)


def _matrices(g: Graph) -> tuple[int, int, int]:
    return g.extent(32, 256), g.extent(256, 768), g.extent(256, 768)


def _matmul(g: Graph, order: Sequence[int]) -> None:
    """`order` picks among A's, B's and the output's values, scales and zero points."""
    m, k, n = _matrices(g)
    operands = [*_activations(g, (m, k)), *_weights(g, (k, n), k), "", *_grid(g)]
    g.run(*(operands[index] for index in order))


def _dynamic_matmul(g: Graph) -> None:
    m, k, n = _matrices(g)
    g.run(g.data((m, k)), *_weights(g, (k, n), k))


def _conv(
    g: Graph, size: int, order: Sequence[int], *, depthwise: bool = False, **attributes: Any
) -> None:
    shape = g.maps()
    outputs, depth = (shape[1], 1) if depthwise else (g.extent(32, 64), shape[1])
    weights = _weights(g, (outputs, depth, size, size), depth * size**2)
    operands = [g.image(shape, U8), *_grid(g), *weights, *_grid(g)]
    window: dict[str, Any] = {"pads": [size // 2] * 4, "group": shape[1] // depth}
    g.run_to_image(*(operands[index] for index in order), **window, **attributes)


def _unary(g: Graph, scale: float = _STEP, zero: int = 128, **attributes: Any) -> None:
    g.run(*_activations(g, g.tokens()), *_grid(g, scale, zero), **attributes)


def _two(g: Graph, shape: Sequence[int]) -> list[str]:
    return [*_activations(g, shape), *_activations(g, shape, 0.7 * _STEP)]


def _where(g: Graph) -> None:
    shape = g.tokens()
    g.run(g.data(shape, BOOL), *_two(g, shape), *_grid(g))


def _pool(g: Graph, **attributes: Any) -> None:
    g.run_to_image(g.image(g.maps(), U8), *_grid(g), *_grid(g), **attributes)


def _nhwc_max_pool(g: Graph) -> None:
    batch, channels, *pixels = g.maps()
    g.run(g.data((batch, *pixels, channels), U8), kernel_shape=[3, 3], strides=[2, 2])


def _blocked(g: Graph, rows: tuple[int, int]) -> tuple[str, int, int]:
    """An input, and the weights' columns and blocks in a column."""
    blocks = g.extent(12, 48)
    return g.data((g.extent(*rows), blocks * _BLOCK)), g.extent(384, 1536), blocks


def _n_bits(g: Graph, rows: tuple[int, int], bits: int = 4, **attributes: Any) -> None:
    x, n, blocks = _blocked(g, rows)
    packed = g.table((n, blocks, _BLOCK * bits // 8), U8)
    sizes = {"K": blocks * _BLOCK, "N": n, "bits": bits, "block_size": _BLOCK}
    g.run(x, packed, g.table((n, blocks), bounds=(0.005, 0.01)), **sizes, **attributes)


def _bnb4(g: Graph) -> None:
    x, n, blocks = _blocked(g, (1, 16))
    packed, largest = g.table((n * blocks * _BLOCK // 2,), U8), g.table((n * blocks,), F32, (0, 1))
    g.run(x, packed, largest, K=blocks * _BLOCK, N=n, block_size=_BLOCK, quant_type=1)


def _gather_blocks(g: Graph) -> None:
    rows, blocks = 4000, g.extent(12, 24)
    ids = g.data(g.tokens()[:2], I64, (0, rows))
    scales = g.table((rows, blocks), bounds=(0.005, 0.01))
    g.run(g.table((rows, blocks * _BLOCK // 2), U8), ids, scales, block_size=_BLOCK)


def _attention(g: Graph) -> None:
    width = 768
    x, x_scale, x_zero = _activations(g, (1, g.extent(48, 256), width))
    w, w_scale, w_zero = _weights(g, (width, 3 * width), width)
    g.run(x, w, g.table((3 * width,)), x_scale, w_scale, "", x_zero, w_zero, num_heads=12)


def _embed(g: Graph) -> None:
    batch, length, width = g.tokens()
    ids, segments = (g.data((batch, length), I32, (0, count)) for count in (2000, 2))
    tables = [g.table((*rows, width), U8) for rows in ((2000,), (512,), (2,), (), ())]
    scales, zeros = zip(*(_grid(g) for _ in tables), strict=True)
    mask = g.feed(np.ones((batch, length), I32))
    g.run(ids, segments, *tables, mask, *scales, *zeros, outputs=2)


def _lstm(g: Graph) -> None:
    width, hidden = g.extent(64, 256), g.extent(64, 256)
    weights = [g.table((1, depth, 4 * hidden), I8, _SEVEN_BITS) for depth in (width, hidden)]
    grid = g.constant(np.array([1 / (64 * math.sqrt(hidden))], F32)), g.constant(np.zeros(1, I8))
    x = g.data((g.extent(24, 200), 1, width))
    g.run(x, *weights, *[""] * 5, *grid, *grid, hidden_size=hidden)


_Q_CONV, _INTEGER_CONV = range(8), (0, 3, 2, 5)
ENTRIES = (
    Entry(f"QuantizeLinear {_ms('QuantizeLinear')}", "", _quantize, steps=1),
    Entry(f"DequantizeLinear {_ms('DequantizeLinear')}", "", _quantize, (U8,)),
    Entry("QuantizeLinear", "per channel", _per_channel, nhwc=True, steps=1),
    Entry("DequantizeLinear", "per channel", _per_channel, (I8,), nhwc=True),
    Entry("DynamicQuantizeLinear", "", lambda g: g.run(g.data(g.tokens()), outputs=3), steps=1),
    Entry("MatMulInteger", "", partial(_matmul, order=(0, 3, 2, 5)), (U8,)),
    Entry("QLinearMatMul", "", partial(_matmul, order=(*range(6), 7, 8)), (U8,), steps=1),
    Entry(_ms("QGemm"), "", partial(_matmul, order=range(9)), (U8,), steps=1),
    Entry(_ms("MatMulIntegerToFloat"), "", partial(_matmul, order=(0, 3, 1, 4, 2, 5)), (U8,)),
    Entry(_ms("DynamicQuantizeMatMul"), "", _dynamic_matmul, tolerance=_ROUNDED_INPUTS),
    Entry("ConvInteger", "3x3", partial(_conv, size=3, order=_INTEGER_CONV), (U8,), nhwc=True),
    Entry("QLinearConv", "1x1", partial(_conv, size=1, order=_Q_CONV), (U8,), nhwc=True, steps=1),
    Entry("QLinearConv", "3x3", partial(_conv, size=3, order=_Q_CONV), (U8,), nhwc=True, steps=1),
    Entry(
        "QLinearConv",
        "3x3 depthwise",
        partial(_conv, size=3, order=_Q_CONV, depthwise=True),
        (U8,),
        nhwc=True,
        steps=1,
    ),
    Entry(_ms("QLinearConv"), "3x3", partial(_conv, size=3, order=_Q_CONV), (U8,), steps=1),
    Entry(
        _ms("QLinearAdd", "QLinearMul"),
        "",
        lambda g: g.run(*_two(g, g.tokens()), *_grid(g)),
        (U8,),
        steps=1,
    ),
    Entry(_ms("QLinearLeakyRelu"), "", _unary, (U8,), steps=1),
    Entry(_ms("QLinearSigmoid"), "", partial(_unary, scale=1 / 256, zero=0), (U8,), steps=1),
    Entry(
        _ms("QLinearSoftmax"), "", partial(_unary, scale=1 / 256, zero=0, opset=13), (U8,), steps=1
    ),
    Entry(
        _ms("QLinearConcat"),
        "",
        lambda g: g.run(*_grid(g), *_two(g, g.maps()), axis=1),
        (U8,),
        steps=1,
    ),
    Entry(_ms("QLinearWhere"), "", _where, (U8,), steps=1),
    Entry(
        _ms("QLinearAveragePool"),
        "",
        partial(_pool, kernel_shape=[3, 3], strides=[2, 2]),
        (U8,),
        nhwc=True,
        steps=1,
    ),
    Entry(_ms("QLinearGlobalAveragePool"), "", _pool, (U8,), nhwc=True, steps=1),
    Entry(_ms("NhwcMaxPool"), "", _nhwc_max_pool, (U8,)),
    Entry(_ms("MatMulNBits"), "a token", partial(_n_bits, rows=(1, 1))),
    Entry(_ms("MatMulNBits"), "a prompt", partial(_n_bits, rows=(16, 128))),
    Entry(
        _ms("MatMulNBits"),
        "a token at level 4",
        partial(_n_bits, rows=(1, 1), accuracy_level=4),
        tolerance=_ROUNDED_INPUTS,
    ),
    Entry(
        _ms("MatMulNBits"),
        "a prompt at level 4",
        partial(_n_bits, rows=(16, 128), accuracy_level=4),
        tolerance=_ROUNDED_INPUTS,
    ),
    Entry(_ms("MatMulBnb4"), "", _bnb4),
    Entry(_ms("GatherBlockQuantized"), "", _gather_blocks),
    Entry(_ms("QAttention"), "", _attention),
    Entry(_ms("QEmbedLayerNormalization"), "", _embed, (U8,)),
    Entry(_ms("DynamicQuantizeLSTM"), "", _lstm, tolerance=_ROUNDED_INPUTS),
)
