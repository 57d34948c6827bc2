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
    signals,
)
from tools.models.sweep.entry import Entry, Untimed
from tools.paths import ROOT

_FAMILIES = elementwise, reductions, movement, indexing, images, matrices, signals, quantized
ENTRIES: list[Entry] = [entry for family in _FAMILIES for entry in family.ENTRIES]
UNTIMED: list[Untimed] = []


def operators(entries: Iterable[Entry | Untimed]) -> set[str]:
    return {op for entry in entries for op in entry.ops.split()}


def registered() -> set[str]:
    """Those that a file can hold. //tests/operators:table keeps this page equal to the registry."""
    page = (ROOT / "docs/reference/operators.md").read_text()
    return set(re.findall(r"^\| (\S+) \|", page.partition("| Operator |")[2], re.MULTILINE))


def missing() -> list[str]:
    return sorted(registered() - operators([*ENTRIES, *UNTIMED]))
