"""Chooses, among the backend tests of the installed onnx package, those that Braid must pass."""

from collections.abc import Iterator
from pathlib import Path

import onnx
from onnx import TensorProto

DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"
SETS = ("node", "pytorch-converted", "pytorch-operator", "simple")
# What the rules below leave of the pinned release's node tests.
NODE_TESTS = 1664

_PLAIN_TYPES = frozenset(TensorProto.DataType.values()) - {
    TensorProto.UNDEFINED,
    TensorProto.STRING,
    TensorProto.COMPLEX64,
    TensorProto.COMPLEX128,
}
_SEQUENCE_CONVERSIONS = ("SplitToSequence", "ConcatFromSequence")


def _nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _nodes(attribute.g)


def _draws_as_numpy(name: str) -> bool:
    """Whether the expected outputs hold NumPy's random draws, which no engine need repeat."""
    dropout = name.startswith("test_training_dropout") and "zero_ratio" not in name
    return dropout or name.startswith("test_bernoulli")


def _uses_sequences(model: onnx.ModelProto) -> bool:
    return any(
        node.op_type.startswith("Sequence") or node.op_type in _SEQUENCE_CONVERSIONS
        for node in _nodes(model.graph)
    )


def is_wanted(name: str, model: onnx.ModelProto) -> bool:
    """Plain tensors only, the default domain, no image decoding and no random draws."""
    values = [*model.graph.input, *model.graph.output]
    return (
        all(value.type.tensor_type.elem_type in _PLAIN_TYPES for value in values)
        and all(
            node.domain in ("", "ai.onnx")
            and not node.op_type.startswith(("ImageDecoder", "Optional"))
            for node in _nodes(model.graph)
        )
        and not _uses_sequences(model)
        and not _draws_as_numpy(name)
    )


def select(test_set: str) -> list[Path]:
    models = sorted((DATA / test_set).glob("*/model.onnx"))
    return [path.parent for path in models if is_wanted(path.parent.name, onnx.load(path))]
