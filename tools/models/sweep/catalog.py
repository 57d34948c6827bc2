"""All the sweep's entries, and the operators that need one."""

import re
from collections.abc import Iterable

from tools.models.sweep.cases import (
    elementwise,
    images,
    indexing,
    matrices,
    movement,
    quantized,
    reductions,
    sequences,
    signals,
)
from tools.models.sweep.entry import Entry, Untimed
from tools.paths import ROOT

_FAMILIES = (
    elementwise,
    reductions,
    movement,
    indexing,
    images,
    matrices,
    signals,
    quantized,
    sequences,
)
ENTRIES: list[Entry] = [entry for family in _FAMILIES for entry in family.ENTRIES]
UNTIMED = (
    Untimed(
        "DequantizePacked Expm1 GeGLU GroupedMatMul Log1p LogCumSumExp Pack Unpack",
        "ONNX Runtime does not load opset 29",
    ),
    Untimed(
        "SwiGLU ai.onnx.preview.FlexAttention com.microsoft.BiasAdd com.microsoft.BiasSoftmax "
        "com.microsoft.BiasSplitGelu com.microsoft.GemmFastGelu com.microsoft.GroupNorm "
        "com.microsoft.NhwcConv com.microsoft.SkipGroupNorm com.microsoft.SwiGLU",
        "ONNX Runtime has no kernel for the CPU",
    ),
)


def operators(entries: Iterable[Entry | Untimed]) -> set[str]:
    return {op for entry in entries for op in entry.ops.split()}


def registered() -> set[str]:
    """Those that a file can hold. //tests/operators:table keeps this page equal to the registry."""
    page = (ROOT / "docs/reference/operators.md").read_text()
    return set(re.findall(r"^\| (\S+) \|", page.partition("| Operator |")[2], re.MULTILINE))


def missing() -> list[str]:
    return sorted(registered() - operators([*ENTRIES, *UNTIMED]))
