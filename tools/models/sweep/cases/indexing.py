"""Gathers, scatters, sorting and searching."""

from functools import partial
from typing import Any

import numpy as np

from tools.models.sweep.entry import Entry
from tools.models.sweep.graph import BOOL, F16, F32, I32, I64, Graph


def _embedding(g: Graph) -> None:
    batch, length, width = g.tokens()
    rows = g.extent(1000, 4000)
    g.run(g.table((rows, width)), g.data((batch, length), I64, (0, rows)))


def _gather(g: Graph, axis: int) -> None:
    shape = g.tokens()
    g.run(g.data(shape), g.data((shape[axis],), I64, (0, shape[axis])), axis=axis)


def _gather_scalars(g: Graph) -> None:
    count = g.extent(8000, 250_000)
    g.run(g.data((count,)), g.data((count,), I64, (0, count)))


def _gather_elements(g: Graph, axis: int) -> None:
    shape = g.tokens()
    g.run(g.data(shape), g.data(shape, I64, (0, shape[axis])), axis=axis)


def _tuples(g: Graph, extents: tuple[int, ...]) -> tuple[str, int]:
    """Half of the coordinates within `extents`, in a random order, and their number."""
    total = int(np.prod(extents))
    flat = g.rng.permutation(total)[: total // 2]
    return g.feed(np.stack(np.unravel_index(flat, extents), -1)), len(flat)


def _gather_nd(g: Graph, depth: int) -> None:
    shape = g.tokens()
    g.run(g.data(shape), _tuples(g, shape[:depth])[0])


def _scatter_nd(g: Graph, depth: int, **attributes: Any) -> None:
    shape = g.tokens()
    indices, count = _tuples(g, shape[:depth])
    g.run(g.data(shape), indices, g.data((count, *shape[depth:])), **attributes)


def _scatter_elements(g: Graph, axis: int, **attributes: Any) -> None:
    shape = g.tokens()
    indices = g.random(shape, F32).argsort(axis).take(range(shape[axis] // 2), axis)
    g.run(g.data(shape), g.feed(indices), g.data(indices.shape), axis=axis, **attributes)


def _scatter_rows(g: Graph) -> None:
    """As PyTorch exports `index_add`: each row's index is repeated along it."""
    nodes, width = g.extent(128, 2000), g.extent(64, 128)
    indices = g.random((3 * nodes, 1), I64, (0, nodes)).repeat(width, 1)
    g.run(g.data((nodes, width)), g.feed(indices), g.data(indices.shape), reduction="add")


def _append_to_cache(g: Graph) -> None:
    capacity = g.extent(64, 1024)
    g.run(g.data((2, 4, capacity, 64)), g.data((2, 4, 1, 64)), g.data((2,), I64, (0, capacity)))


def _top(g: Graph, rows: tuple[int, int], length: tuple[int, int], k: int) -> None:
    g.run(g.data((g.extent(*rows), g.extent(*length))), g.ints(k), outputs=2)


def _sort(g: Graph) -> None:
    length = g.extent(1000, 50_000)
    g.run(g.feed(g.rng.permutation(length).astype(g.dtype)), g.ints(length), outputs=2)


def _one_hot(g: Graph) -> None:
    depth = g.extent(128, 1000)
    indices = g.data((g.extent(128, 1000),), I64, (0, depth))
    g.run(indices, g.scalar(depth, I64), g.constant(np.array([0, 1], g.dtype)))


def _non_zero(g: Graph) -> None:
    shape = g.extent(200, 4000), g.extent(90)
    g.run(g.feed((g.rng.random(shape) < 0.1).astype(g.dtype)))


def _compress_rows(g: Graph) -> None:
    shape = g.tokens()
    g.run(g.data(shape), g.data(shape[1:2], BOOL), axis=1)


def _compress(g: Graph) -> None:
    count = g.extent(8000, 250_000)
    g.run(g.data((count,)), g.data((count,), BOOL))


def _unique(g: Graph) -> None:
    count = g.extent(1000, 30_000)
    g.run(g.data((count,), bounds=(0, count // 4)), outputs=4)


def _suppress(g: Graph, classes: int, least_score: float) -> None:
    count = g.extent(300, 4000)
    corners = g.random((1, count, 2), bounds=(0, 500))
    boxes = np.concatenate([corners, corners + g.random(corners.shape, bounds=(30, 150))], -1)
    scores = g.data((1, classes, count), bounds=(0, 1))
    g.run(g.feed(boxes), scores, g.ints(300), g.scalar(0.5), g.scalar(least_score))


def _count_grams(g: Graph) -> None:
    words = 500
    pairs = np.stack(np.divmod(g.rng.permutation(words**2)[:words], words), 1)
    g.run(
        g.data((g.extent(4, 64), g.extent(128, 512)), bounds=(0, words)),
        mode="TF",
        min_gram_length=1,
        max_gram_length=2,
        max_skip_count=0,
        ngram_counts=[0, words],
        ngram_indexes=range(2 * words),
        pool_int64s=[*range(words), *pairs.ravel().tolist()],
    )


def _embed(g: Graph) -> None:
    batch, length, width = g.tokens()
    ids, segments = (g.data((batch, length), I32, (0, count)) for count in (2000, 2))
    tables = [g.table((rows, width)) for rows in (2000, 512, 2)]
    mask = g.feed(np.ones((batch, length), I32))
    g.run(ids, segments, *tables, g.table((width,)), g.table((width,)), mask, outputs=2)


ENTRIES = (
    Entry("Gather", "embedding", _embedding, (F32, F16)),
    Entry("Gather", "middle axis", partial(_gather, axis=1)),
    Entry("Gather", "last axis", partial(_gather, axis=2)),
    Entry("Gather", "scalars", _gather_scalars, (F32, I64)),
    Entry("GatherElements", "last axis", partial(_gather_elements, axis=2), (F32, I64)),
    Entry("GatherElements", "middle axis", partial(_gather_elements, axis=1)),
    Entry("GatherND", "rows", partial(_gather_nd, depth=2)),
    Entry("GatherND", "scalars", partial(_gather_nd, depth=3)),
    Entry("ScatterND", "rows", partial(_scatter_nd, depth=2)),
    Entry("ScatterND", "adding rows", partial(_scatter_nd, depth=2, reduction="add")),
    Entry("ScatterND", "scalars", partial(_scatter_nd, depth=3), (F32, I64)),
    Entry("ScatterElements", "last axis", partial(_scatter_elements, axis=2)),
    Entry("ScatterElements", "middle axis", partial(_scatter_elements, axis=1)),
    Entry("ScatterElements", "adding rows", _scatter_rows),
    Entry("Scatter", "", partial(_scatter_elements, axis=2), opset=10),
    Entry("TensorScatter", "", _append_to_cache, opset=24),
    Entry("TopK", "50 of a vocabulary", partial(_top, rows=(1, 8), length=(32_000, 50_000), k=50)),
    Entry("TopK", "300 of many boxes", partial(_top, rows=(1, 1), length=(3000, 200_000), k=300)),
    Entry("TopK", "2 of short rows", partial(_top, rows=(128, 4000), length=(16, 64), k=2)),
    Entry("TopK", "sorting", _sort, (F32, I64)),
    Entry("OneHot", "", _one_hot, (F32, I64)),
    Entry("NonZero", "", _non_zero, (BOOL, F32)),
    Entry("Compress", "rows", _compress_rows),
    Entry("Compress", "scalars", _compress),
    Entry("Unique", "", _unique, (I64,)),
    Entry("NonMaxSuppression", "one class", partial(_suppress, classes=1, least_score=0)),
    Entry("NonMaxSuppression", "80 classes", partial(_suppress, classes=80, least_score=0.98)),
    Entry("TfIdfVectorizer", "", _count_grams, (I64,)),
    Entry("com.microsoft.EmbedLayerNormalization", "", _embed),
)
