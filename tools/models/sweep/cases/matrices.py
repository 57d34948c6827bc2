"""Matmuls and attention."""

from functools import partial
from typing import Any

import numpy as np

from tools.models.sweep.entry import Entry
from tools.models.sweep.graph import F16, F32, F64, I32, I64, Graph

_HEADS, _KV_HEADS, _HEAD = 12, 4, 64


def _linear(g: Graph, rows: tuple[int, int] = (32, 256)) -> None:
    depth = g.extent(256, 768)
    g.run(g.data((g.extent(*rows), depth)), g.weights((depth, g.extent(256, 768)), depth))


def _matmul(g: Graph, batch: tuple[int, ...] = ()) -> None:
    m, k, n = (g.extent(48, 128) if batch else g.extent(64, 320) for _ in range(3))
    g.run(g.data((*batch, m, k)), g.data((*batch, k, n)))


def _gemm(g: Graph, **attributes: Any) -> None:
    m, k, n = g.extent(32, 256), g.extent(256, 768), g.extent(256, 768)
    g.run(g.data((m, k)), g.weights((n, k), k), g.table((n,)), transB=1, **attributes)


def _scores(g: Graph, **attributes: Any) -> None:
    shape = 1, _HEADS, g.extent(32, 256), _HEAD
    g.run(g.data(shape), g.data(shape), **attributes)


def _outer(g: Graph) -> None:
    g.run(g.data((g.extent(256, 4000),)), g.data((g.extent(64, 128),)), equation="i,j->ij")


def _masks(g: Graph) -> None:
    maps = g.maps()
    g.run(g.data((1, g.extent(16, 100), maps[1])), g.data(maps), equation="bqc,bchw->bqhw")


def _determinants(g: Graph) -> None:
    g.run(g.data((g.extent(256, 4000), *[g.pick(3, 8)] * 2)))


def _attention(g: Graph, kv_heads: int = _HEADS, **attributes: Any) -> None:
    length = g.extent(48, 384)
    g.run(*(g.data((1, n, length, _HEAD)) for n in (_HEADS, kv_heads, kv_heads)), **attributes)


def _attend_to_past(g: Graph) -> None:
    token = [g.data((1, n, 1, _HEAD)) for n in (_HEADS, _KV_HEADS, _KV_HEADS)]
    past = 1, _KV_HEADS, g.extent(128, 2048), _HEAD
    g.run(*token, "", g.data(past), g.data(past), outputs=3)


def _packed_heads(g: Graph, length: int, *heads: int) -> list[str]:
    return [g.data((1, length, count * _HEAD)) for count in heads]


def _multi_head(g: Graph) -> None:
    g.run(*_packed_heads(g, g.extent(48, 384), _HEADS, _HEADS, _HEADS), num_heads=_HEADS)


def _projected_attention(g: Graph) -> None:
    length, width = g.extent(48, 256), _HEADS * _HEAD
    projection = g.weights((width, 3 * width), width), g.table((3 * width,))
    mask = g.feed((np.arange(length) < length - 5).astype(I32)[np.newaxis])
    g.run(g.data((1, length, width)), *projection, mask, num_heads=_HEADS)


def _group_query(g: Graph, *, decodes: bool) -> None:
    length, past = (1, g.extent(128, 2048)) if decodes else (g.extent(48, 384), 0)
    operands = _packed_heads(g, length, _HEADS, _KV_HEADS, _KV_HEADS)
    operands += [g.data((1, _KV_HEADS, past, _HEAD)) if decodes else "" for _ in range(2)]
    operands += [g.feed(np.array([past + length - 1], I32)), g.feed(np.array(past + length, I32))]
    g.run(*operands, outputs=3, num_heads=_HEADS, kv_num_heads=_KV_HEADS)


def _rotary(g: Graph) -> None:
    length = g.extent(32, 1024)
    x, positions = g.data((1, _HEADS, length, _HEAD)), g.feed(np.arange(length)[np.newaxis])
    tables = [g.table((2048, _HEAD // 2), bounds=(-1, 1)) for _ in range(2)]
    g.run(*((x, positions, *tables) if "." in g.op else (x, *tables, positions)))


def _linear_attention(g: Graph) -> None:
    length = g.extent(8, 128)
    query, key = (g.data((1, length, _KV_HEADS * _HEAD), bounds=(-0.2, 0.2)) for _ in range(2))
    gates = [g.data((1, length, _KV_HEADS), bounds=bounds) for bounds in ((-0.5, 0), (0, 1))]
    (value,) = _packed_heads(g, length, _KV_HEADS)
    g.run(query, key, value, "", *gates, outputs=2, q_num_heads=_KV_HEADS, kv_num_heads=_KV_HEADS)


ENTRIES = (
    Entry("MatMul", "by weights", _linear, (F32, F16, F64)),
    Entry("MatMul", "a row by weights", partial(_linear, rows=(1, 1)), (F32, F16)),
    Entry("MatMul", "", _matmul, (F32, F64, I32, I64)),
    Entry("MatMul", "batched", partial(_matmul, batch=(2, _HEADS)), (F32, F16)),
    Entry("Gemm", "", _gemm, (F32, F16, F64)),
    Entry("com.microsoft.FusedGemm", "", partial(_gemm, activation="Relu")),
    Entry(
        "com.microsoft.FusedMatMul com.microsoft.TransposeMatMul",
        "",
        partial(_scores, transB=1, alpha=0.125),
    ),
    Entry("Einsum", "scores", partial(_scores, equation="bhqd,bhkd->bhqk")),
    Entry("Einsum", "row by row", partial(_scores, equation="bhqd,bhqd->bhq")),
    Entry("Einsum", "outer", _outer),
    Entry("Einsum", "masks", _masks),
    Entry("Det", "", _determinants),
    Entry("Attention", "", _attention, (F32, F16), opset=23),
    Entry("Attention", "causal", partial(_attention, kv_heads=_KV_HEADS, is_causal=1), opset=23),
    Entry("Attention", "softcap", partial(_attention, softcap=30.0), opset=23),
    Entry("Attention", "a token", _attend_to_past, opset=23),
    Entry("com.microsoft.MultiHeadAttention", "", _multi_head),
    Entry("com.microsoft.Attention", "", _projected_attention),
    Entry("com.microsoft.GroupQueryAttention", "a prompt", partial(_group_query, decodes=False)),
    Entry("com.microsoft.GroupQueryAttention", "a token", partial(_group_query, decodes=True)),
    Entry("RotaryEmbedding com.microsoft.RotaryEmbedding", "", _rotary, opset=23),
    Entry("LinearAttention", "", _linear_attention, opset=27),
)
