"""Sequences and optional values, which lie between tensors since no worker can pass one."""

from typing import Any

from onnx import helper

from tools.models.sweep.entry import Entry
from tools.models.sweep.graph import F32, I64, Graph, body, element

_ITEMS = 4


def _items(g: Graph) -> list[str]:
    _, length, width = g.tokens()
    return [g.data((length, width)) for _ in range(_ITEMS)]


def _sequence(g: Graph) -> str:
    return g.node("SequenceConstruct", *_items(g))


def _joined(g: Graph, *inputs: str, **attributes: Any) -> None:
    """Applies the operator, and concatenates the sequence that it gives."""
    (sequence,) = g.apply(*inputs, **attributes)
    g.finish(g.node("ConcatFromSequence", sequence, axis=0))


def _from_empty(g: Graph) -> None:
    (sequence,) = g.apply()
    for item in _items(g):
        sequence = g.node("SequenceInsert", sequence, item)
    g.finish(g.node("ConcatFromSequence", sequence, axis=0))


def _insert(g: Graph) -> None:
    *items, last = _items(g)
    _joined(g, g.node("SequenceConstruct", *items), last, g.scalar(1, I64))


def _map(g: Graph) -> None:
    kind = element(F32)
    relu = body({"item": kind}, [helper.make_node("Relu", ["item"], ["mapped"])], {"mapped": kind})
    _joined(g, _sequence(g), body=relu)


def _optional(g: Graph) -> None:
    g.finish(g.node("OptionalGetElement", *g.apply(g.data(g.tokens()))))


def _of_optional(g: Graph) -> None:
    g.run(g.node("Optional", g.data(g.tokens())))


ENTRIES = (
    Entry("SequenceConstruct", "", lambda g: _joined(g, *_items(g))),
    Entry("SequenceEmpty", "", _from_empty),
    Entry("SequenceInsert", "", _insert),
    Entry("SequenceErase", "", lambda g: _joined(g, _sequence(g), g.scalar(1, I64))),
    Entry("SequenceAt", "", lambda g: g.run(_sequence(g), g.scalar(1, I64))),
    Entry("SequenceLength", "", lambda g: g.run(_sequence(g))),
    Entry("SequenceMap", "", _map),
    Entry("SplitToSequence", "", lambda g: _joined(g, g.data(g.tokens()), axis=1)),
    Entry("ConcatFromSequence", "", lambda g: g.run(_sequence(g), axis=1, new_axis=1)),
    Entry("Optional", "", _optional),
    Entry("OptionalGetElement OptionalHasElement", "", _of_optional),
)
