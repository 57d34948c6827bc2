"""Chooses, among ONNX's backend tests, those that Braid must pass, and says why not the rest."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import onnx
from onnx import TensorProto

# These come with the installed package. Newer releases have dropped the first two.
_MODELS = Path(onnx.__file__).parent / "backend" / "test" / "data"
_MODEL_SETS = ("pytorch-converted", "pytorch-operator", "simple")
# What the rules below leave of the pinned release's node tests.
NODE_TESTS = 2172

_DOMAINS = ("", "ai.onnx", "ai.onnx.preview")


@dataclass
class Selection:
    folders: list[Path] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)  # By reason.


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


def reason_to_leave_out(name: str, model: onnx.ModelProto) -> str | None:
    for node in _nodes(model.graph):
        if node.domain not in _DOMAINS:
            return node.domain
        if node.op_type == "ImageDecoder":
            return "image decoding"
    values = [*model.graph.input, *model.graph.output]
    if any(value.type.tensor_type.elem_type == TensorProto.STRING for value in values):
        return "strings"
    return "NumPy's random draws" if _draws_as_numpy(name) else None


def _select(test_set: Path) -> Selection:
    selection = Selection()
    for path in sorted(test_set.glob("*/model.onnx")):
        if reason := reason_to_leave_out(path.parent.name, onnx.load(path)):
            selection.left_out[reason] += 1
        else:
            selection.folders.append(path.parent)
    return selection


def select(node_tests: Path) -> dict[str, Selection]:
    """By the name of each set."""
    return {path.name: _select(path) for path in [node_tests, *(_MODELS / s for s in _MODEL_SETS)]}


def tolerance_flags(folder: Path) -> tuple[str, ...]:
    """What tells `braid check` the test's own tolerances. Its defaults are ONNX's."""
    file = folder / "data.json"
    given = json.loads(file.read_text()) if file.exists() else {}
    return tuple(f"--{name}={given[name]}" for name in ("rtol", "atol") if name in given)
