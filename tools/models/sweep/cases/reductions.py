"""Reductions, scans, normalizations and losses."""

from functools import partial
from typing import Any

from tools.models.sweep.entry import Entry
from tools.models.sweep.graph import F16, F32, F64, I64, Bounds, Graph

_NEAR_ONE = 0.99, 1.01
_COMMON = "ReduceSum ReduceMean ReduceMax"
_RARE = "ReduceMin ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSumExp"


def _reduce(g: Graph, axes: tuple[int, ...], bounds: Bounds | None = None) -> None:
    g.run(g.data(g.tokens(), bounds=bounds), g.ints(*axes))


def _reduce_maps(g: Graph, axes: tuple[int, ...]) -> None:
    g.run_to_image(g.image(g.maps()), g.ints(*axes))


def _on_tokens(g: Graph, **attributes: Any) -> None:
    g.run(g.data(g.tokens()), **attributes)


def _on_maps(g: Graph, channels: int = 0, **attributes: Any) -> None:
    g.run_to_image(g.image(g.maps(channels)), **attributes)


def _on_vocabulary(g: Graph) -> None:
    g.run(g.data((g.pick(1, 16), g.extent(32_000, 50_000))), axis=-1)


def _on_short_rows(g: Graph) -> None:
    g.run(g.data((g.extent(1000, 32_000), g.extent(16))), axis=-1)


def _scan(g: Graph, axis: int, bounds: Bounds | None = None) -> None:
    g.run(g.data(g.tokens(), bounds=bounds), g.scalar(axis, I64))


def _normalize_rows(g: Graph, vectors: int) -> None:
    shape = g.tokens()
    g.run(g.data(shape), *(g.table(shape[-1:]) for _ in range(vectors)))


def _skip_normalize(g: Graph, vectors: int) -> None:
    shape = g.tokens()
    g.run(g.data(shape), g.data(shape), *(g.table(shape[-1:]) for _ in range(vectors)))


def _normalize_maps(g: Graph, vectors: int, channels: int = 0, **attributes: Any) -> None:
    shape = g.maps(channels)
    parameters = [g.table(shape[1:2], bounds=(0.5, 1.5)) for _ in range(vectors)]
    g.run_to_image(g.image(shape), *parameters, **attributes)


def _normalize_groups(g: Graph) -> None:
    _normalize_maps(g, 2, g.pick(64, 128), num_groups=32)


def _normalize_signal(g: Graph) -> None:
    channels = g.extent(64, 512)
    x = g.image((1, channels, g.extent(300, 4000)))
    g.run_to_image(x, g.table((channels,)), g.table((channels,)), rank=3)


def _loss(g: Graph) -> None:
    rows, classes = g.extent(32, 128), g.extent(1000, 8000)
    g.run(g.data((rows, classes)), g.data((rows,), I64, (0, classes)))


ENTRIES = (
    Entry(_COMMON, "last axis", partial(_reduce, axes=(-1,)), (F32, F16)),
    Entry("ReduceSum ReduceMax", "last axis", partial(_reduce, axes=(-1,)), (I64, F64)),
    Entry(_RARE, "last axis", partial(_reduce, axes=(-1,))),
    Entry(f"{_COMMON} {_RARE}", "middle axis", partial(_reduce, axes=(1,))),
    Entry(_COMMON, "all axes", partial(_reduce, axes=(0, 1, 2), bounds=(0, 1))),
    Entry(_COMMON, "over channels", partial(_reduce_maps, axes=(1,)), nhwc=True),
    Entry("ReduceMean", "over pixels", partial(_reduce_maps, axes=(2, 3)), nhwc=True),
    Entry("ReduceProd ReduceLogSum", "last axis", partial(_reduce, axes=(-1,), bounds=_NEAR_ONE)),
    Entry("ReduceProd ReduceLogSum", "middle axis", partial(_reduce, axes=(1,), bounds=_NEAR_ONE)),
    Entry("ArgMax ArgMin Softmax LogSoftmax", "over a vocabulary", _on_vocabulary),
    Entry("ArgMax Softmax", "short rows", _on_short_rows),
    Entry(
        "ArgMax ArgMin Softmax LogSoftmax",
        "over channels",
        partial(_on_maps, channels=21, axis=1),
        nhwc=True,
    ),
    Entry("Softmax", "last axis", _on_tokens, (F32, F16, F64)),
    Entry("LogSoftmax Hardmax LpNormalization", "last axis", _on_tokens),
    Entry("Softmax LpNormalization", "middle axis", partial(_on_tokens, axis=1)),
    Entry("CumSum", "last axis", partial(_scan, axis=-1), (F32, I64)),
    Entry("CumSum", "middle axis", partial(_scan, axis=1)),
    Entry("CumProd", "last axis", partial(_scan, axis=-1, bounds=_NEAR_ONE), opset=26),
    Entry("LayerNormalization", "", partial(_normalize_rows, vectors=2), (F32, F16, F64)),
    Entry("RMSNormalization", "", partial(_normalize_rows, vectors=1), (F32, F16), opset=23),
    Entry("SimplifiedLayerNormalization", "", partial(_normalize_rows, vectors=1)),
    Entry("com.microsoft.SkipLayerNormalization", "", partial(_skip_normalize, vectors=3)),
    Entry(
        "com.microsoft.SkipSimplifiedLayerNormalization", "", partial(_skip_normalize, vectors=1)
    ),
    Entry("BatchNormalization", "", partial(_normalize_maps, vectors=4), nhwc=True),
    Entry("InstanceNormalization", "", partial(_normalize_maps, vectors=2), nhwc=True),
    Entry("InstanceNormalization", "1-D", _normalize_signal, nhwc=True),
    Entry("GroupNormalization", "", _normalize_groups, (F32, F16), nhwc=True),
    Entry("MeanVarianceNormalization", "", _on_maps, nhwc=True),
    Entry("LRN", "", partial(_on_maps, size=5), nhwc=True),
    Entry("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", "", _loss),
)
