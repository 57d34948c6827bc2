"""Operators that rearrange or make tensors, and those that hold subgraphs."""

from functools import partial
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from tools.models.sweep.entry import Entry
from tools.models.sweep.graph import BOOL, F16, F32, I64, U8, Graph, body, element


def _on_tokens(g: Graph, *lists: tuple[int, ...], **attributes: Any) -> None:
    g.run(g.data(g.tokens()), *(g.ints(*values) for values in lists), **attributes)


def _transpose_heads(g: Graph) -> None:
    g.run(g.data((*g.tokens()[:2], 12, g.extent(32, 64))), perm=[0, 2, 1, 3])


def _transpose_picture(g: Graph) -> None:
    g.run(g.data((1, g.extent(96, 640), g.extent(96, 640), 3)), perm=[0, 3, 1, 2])


def _concat(g: Graph, axis: int) -> None:
    shape = g.tokens()
    g.run(g.data(shape), g.data(shape), axis=axis)


def _concat_maps(g: Graph) -> None:
    shape = g.maps()
    g.run_to_image(g.image(shape), g.image(shape), axis=1)


def _concat_columns(g: Graph) -> None:
    rows = g.extent(4000, 100_000)
    g.run(*(g.data((rows, 1)) for _ in range(4)), axis=1)


def _split(g: Graph, axis: int) -> None:
    g.run(g.data(g.tokens()), outputs=3, axis=axis, num_outputs=3)


def _slice(g: Graph, axis: int, start: int, end: int, step: int) -> None:
    _on_tokens(g, (start,), (end,), (axis,), (step,))


def _expand(g: Graph, axis: int) -> None:
    shape = g.tokens()
    g.run(g.data([1 if k == axis else n for k, n in enumerate(shape)]), g.ints(*shape))


def _pad(g: Graph, mode: str) -> None:
    g.run_to_image(g.image(g.maps()), g.ints(0, 0, 2, 2, 0, 0, 2, 2), mode=mode)


def _crop(g: Graph) -> None:
    shape = g.maps()
    g.run(g.data(shape), g.ints(shape[2] - 5, shape[3] + 4), axes=[2, 3])


def _blocks(g: Graph, **attributes: Any) -> None:
    shape = 1, *(4 * g.extent(*sizes) for sizes in ((8, 24), (6, 20), (6, 20)))
    g.run_to_image(g.image(shape), blocksize=2, **attributes)


def _square(g: Graph) -> None:
    g.run(g.data((g.extent(128, 1024),) * 2))


def _fill(g: Graph) -> None:
    g.run(g.feed(np.array(g.tokens())), value=numpy_helper.from_array(np.ones(1, g.dtype)))


def _range(g: Graph) -> None:
    g.run(g.scalar(0), g.feed(np.array(g.extent(16_000, 500_000), g.dtype)), g.scalar(1))


def _reverse(g: Graph) -> None:
    steps, batch = g.extent(32, 128), g.extent(4, 16)
    g.run(g.data((steps, batch, g.extent(128, 384))), g.data((batch,), I64, (1, steps + 1)))


def _if(g: Graph) -> None:
    x, kind = g.data(g.tokens()), element(g.dtype)
    then, otherwise = (
        body({}, [helper.make_node(op, [x], [op])], {op: kind}) for op in ("Relu", "Neg")
    )
    g.run(g.feed(np.array(True)), then_branch=then, else_branch=otherwise)


def _recurrence(g: Graph, width: int, addend: str) -> list[Any]:
    return [
        helper.make_node("MatMul", ["state", g.weights((width, width), 2 * width)], ["mixed"]),
        helper.make_node("Add", ["mixed", addend], ["sum"]),
        helper.make_node("Tanh", ["sum"], ["next"]),
        helper.make_node("Identity", ["next"], ["row"]),
    ]


def _loop(g: Graph) -> None:
    width, kind = g.extent(64, 256), element(g.dtype)
    nodes = _recurrence(g, width, g.data((1, width)))
    nodes.append(helper.make_node("Identity", ["going"], ["goes_on"]))
    step = body(
        {"index": element(I64), "going": element(BOOL), "state": kind},
        nodes,
        {"goes_on": element(BOOL), "next": kind, "row": kind},
    )
    for scalar in step.input[:2]:
        scalar.type.tensor_type.shape.SetInParent()
    count = g.feed(np.array(g.extent(16, 200)))
    g.run(count, g.scalar(True, BOOL), g.data((1, width)), outputs=2, body=step)


def _scan(g: Graph) -> None:
    width, kind = g.extent(64, 256), element(g.dtype)
    nodes = _recurrence(g, width, "frame")
    step = body({"state": kind, "frame": kind}, nodes, {"next": kind, "row": kind})
    frames = g.data((g.extent(16, 200), 1, width))
    g.run(g.data((1, width)), frames, outputs=2, body=step, num_scan_inputs=1)


ENTRIES = (
    Entry("Identity Flatten Squeeze Shape Size MemcpyFromHost MemcpyToHost", "", _on_tokens),
    Entry("Reshape", "", lambda g: _on_tokens(g, (0, -1))),
    Entry("Unsqueeze", "", lambda g: _on_tokens(g, (1,))),
    Entry("Transpose", "last two axes", partial(_on_tokens, perm=[0, 2, 1]), (F32, F16, I64, U8)),
    Entry("Transpose", "heads", _transpose_heads),
    Entry("Transpose", "to NHWC", lambda g: g.run(g.data(g.maps()), perm=[0, 2, 3, 1])),
    Entry("Transpose", "RGB to planes", _transpose_picture, (F32, U8)),
    Entry("Concat", "last axis", partial(_concat, axis=-1), (F32, F16, I64)),
    Entry("Concat", "middle axis", partial(_concat, axis=1)),
    Entry("Concat", "channels", _concat_maps, nhwc=True),
    Entry("Concat", "four columns", _concat_columns),
    Entry("Split", "last axis", partial(_split, axis=-1)),
    Entry("Split", "middle axis", partial(_split, axis=1)),
    Entry("Slice", "last axis", partial(_slice, axis=-1, start=64, end=256, step=1), (F32, F16)),
    Entry("Slice", "middle axis", partial(_slice, axis=1, start=1, end=-1, step=1)),
    Entry("Slice", "every other", partial(_slice, axis=-1, start=0, end=2**31, step=2)),
    Entry("Slice", "reversed", partial(_slice, axis=-1, start=-1, end=-(2**31), step=-1)),
    Entry("DynamicSlice", "", lambda g: _on_tokens(g, (64,), (256,), (2,)), opset=9),
    Entry("Crop", "", lambda g: g.run(g.data(g.maps()), border=[2] * 4), opset=9),
    Entry("Expand", "rows", partial(_expand, axis=1), (F32, I64, BOOL)),
    Entry("Expand", "columns", partial(_expand, axis=2)),
    Entry("Tile", "", lambda g: _on_tokens(g, (1, 2, 2))),
    Entry("Pad", "constant", partial(_pad, mode="constant"), (F32, U8), nhwc=True),
    Entry("Pad", "reflect", partial(_pad, mode="reflect"), nhwc=True),
    Entry("Pad", "edge", partial(_pad, mode="edge"), nhwc=True),
    Entry("CenterCropPad", "", _crop),
    Entry("DepthToSpace SpaceToDepth", "", _blocks, nhwc=True),
    Entry("DepthToSpace", "CRD", partial(_blocks, mode="CRD"), nhwc=True),
    Entry("Trilu", "", _square, (F32, I64, BOOL)),
    Entry("EyeLike", "", _square),
    Entry("ConstantOfShape", "", _fill, (F32, I64)),
    Entry("Range", "", _range, (F32, I64)),
    Entry("ReverseSequence", "", _reverse),
    Entry("If", "", _if),
    Entry("Loop", "", _loop),
    Entry("Scan", "", _scan),
)
