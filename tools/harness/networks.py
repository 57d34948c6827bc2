"""The networks. Three repeat tools/cli/builtin_graphs.cc, and take weights in its order."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from .layers import Forward, Layer, Layers, Value, Weights

TOKENS = 128
VOCABULARY = 30522
_HEADS, _HEAD_WIDTH = 12, 64
_WIDTH = _HEADS * _HEAD_WIDTH

# The channels of GoogLeNet's blocks, between its pooling layers: of the 1x1 branch, before and
# after the 3x3, before and after the 5x5, and after the pooling.
_INCEPTIONS = (
    ((64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)),
    (
        (192, 96, 208, 16, 48, 64),
        (160, 112, 224, 24, 64, 64),
        (128, 128, 256, 24, 64, 64),
        (112, 144, 288, 32, 64, 64),
        (256, 160, 320, 32, 128, 128),
    ),
    ((256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)),
)


def _chain(*steps: Layer) -> Layer:
    def run(x: Value) -> Value:
        for step in steps:
            x = step(x)
        return x

    return run


def _dense(layers: Layers, weights: Weights, inputs: int, outputs: int) -> Layer:
    return layers.dense(weights((inputs, outputs), inputs), weights((outputs,), inputs))


def _conv(
    layers: Layers,
    weights: Weights,
    inputs: int,
    outputs: int,
    size: int,
    stride: int = 1,
    gain: float = 2**0.5,  # Makes up for the half that Relu drops.
) -> Layer:
    fan_in = inputs * size * size
    filters = weights((outputs, inputs, size, size), fan_in) * np.float32(gain)
    return layers.conv(filters, weights((outputs,), fan_in), stride)


def _norm(layers: Layers, weights: Weights, width: int) -> Layer:
    return layers.layer_norm(weights((width,), 1), weights((width,), width))


def _encoder_block(layers: Layers, weights: Weights) -> Callable[[Value, Value], Value]:
    *projections, merge = (_dense(layers, weights, _WIDTH, _WIDTH) for _ in range(4))
    first_norm = _norm(layers, weights, _WIDTH)
    widen = _dense(layers, weights, _WIDTH, 4 * _WIDTH)
    narrow = _dense(layers, weights, 4 * _WIDTH, _WIDTH)
    second_norm = _norm(layers, weights, _WIDTH)

    def block(x: Value, mask: Value) -> Value:
        mixed = layers.attention([project(x) for project in projections], mask, _HEADS, _HEAD_WIDTH)
        x = first_norm(layers.add(merge(mixed), x))
        return second_norm(layers.add(narrow(layers.gelu(widen(x))), x))

    return block


def attention(layers: Layers, weights: Weights) -> Forward:
    block = _encoder_block(layers, weights)
    return lambda inputs: [block(*inputs)]


def ranking(widths: Sequence[int], layers: Layers, weights: Weights) -> Forward:
    """A tower of three layers for the features of each width, and a head that joins them."""

    def dense(inputs: int, outputs: int) -> Layer:
        return _dense(layers, weights, inputs, outputs)

    def tower(width: int) -> Layer:
        hidden = (dense(width, 256), layers.relu, dense(256, 128), layers.relu)
        return _chain(*hidden, dense(128, 32), _norm(layers, weights, 32))

    towers = [tower(width) for width in widths]
    joined = _chain(layers.concat, dense(32 * len(widths), 256), layers.relu)
    head = _chain(joined, dense(256, 1), layers.sigmoid)
    return lambda inputs: [head([run(x) for run, x in zip(towers, inputs, strict=True)])]


def matmuls(layers: Layers, weights: Weights) -> Forward:
    shapes = ((64, 128), (128,), (128, 128), (64,), (128,), (128,))
    right, first, left, *later = (layers.constant(weights(shape, shape[0])) for shape in shapes)

    def forward(inputs: Sequence[Value]) -> list[Value]:
        heads, rows, columns = inputs
        transposed = layers.transpose(rows, (0, 1, 3, 2))
        operands = ((heads, right), (left, heads), (rows, columns), (heads, transposed))
        return [
            layers.matmul(layers.matmul(a, b), vector)
            for (a, b), vector in zip(operands, (first, *later), strict=True)
        ]

    return forward


def bert(depth: int, layers: Layers, weights: Weights) -> Forward:
    """BERT-base at a depth of 12. Takes token ids, and a mask to add to the scores."""
    embed = layers.embedding(weights((VOCABULARY, _WIDTH), 1))
    positions = layers.constant(weights((TOKENS, _WIDTH), 1))
    norm = _norm(layers, weights, _WIDTH)
    blocks = [_encoder_block(layers, weights) for _ in range(depth)]

    def forward(inputs: Sequence[Value]) -> list[Value]:
        ids, mask = inputs
        x = norm(layers.add(embed(ids), positions))
        for block in blocks:
            x = block(x, mask)
        return [x]

    return forward


def resnet(blocks: Sequence[int], layers: Layers, weights: Weights) -> Forward:
    """ResNet-50 with (3, 4, 6, 3) blocks, as if batch normalization were folded."""

    conv = partial(_conv, layers, weights)

    def bottleneck(inputs: int, width: int, stride: int) -> Layer:
        inner = (conv(inputs, width, 1), layers.relu, conv(width, width, 3, stride), layers.relu)
        # A small branch keeps the sum from growing with the depth.
        branch = _chain(*inner, conv(width, 4 * width, 1, gain=0.3))
        shortcut = conv(inputs, 4 * width, 1, stride) if inputs != 4 * width else _chain()
        return lambda x: layers.relu(layers.add(shortcut(x), branch(x)))

    channels = 64
    steps = [conv(3, channels, 7, 2), layers.relu, lambda x: layers.max_pool(x, 2)]
    for stage, count in enumerate(blocks):
        for index in range(count):
            steps.append(bottleneck(channels, 64 << stage, 2 if stage > 0 and index == 0 else 1))
            channels = 256 << stage
    network = _chain(*steps, layers.image_mean, _dense(layers, weights, channels, 1000))
    return lambda inputs: [network(inputs[0])]


def googlenet(layers: Layers, weights: Weights) -> Forward:
    """With no LRN, and as if batch normalization were folded, so that neither engine runs any."""

    def conv(inputs: int, outputs: int, size: int, stride: int = 1) -> Layer:
        return _chain(_conv(layers, weights, inputs, outputs, size, stride), layers.relu)

    def pool(stride: int) -> Layer:
        return lambda x: layers.max_pool(x, stride)

    def inception(inputs: int, widths: Sequence[int]) -> Layer:
        one, to_three, three, to_five, five, pooled = widths
        branches = (
            conv(inputs, one, 1),
            _chain(conv(inputs, to_three, 1), conv(to_three, three, 3)),
            _chain(conv(inputs, to_five, 1), conv(to_five, five, 5)),
            _chain(pool(1), conv(inputs, pooled, 1)),
        )
        return lambda x: layers.concat([branch(x) for branch in branches])

    channels = 192
    steps = [conv(3, 64, 7, 2), pool(2), conv(64, 64, 1), conv(64, channels, 3)]
    for stage in _INCEPTIONS:
        steps.append(pool(2))
        for widths in stage:
            steps.append(inception(channels, widths))
            channels = sum(widths[branch] for branch in (0, 2, 4, 5))
    network = _chain(*steps, layers.image_mean, _dense(layers, weights, channels, 1000))
    return lambda inputs: [network(inputs[0])]


def matmul(layers: Layers, _weights: Weights) -> Forward:
    multiply = layers.matmul
    return lambda inputs: [multiply(*inputs)]
