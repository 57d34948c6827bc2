"""What the parts of the script find."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]

PASSED = "passed"
FAILED = "failed"
SKIPPED = "skipped"
OUT_OF_TIME = "out of time"


@dataclass(frozen=True)
class Result:
    name: str
    status: str
    detail: str = ""
    data: Json = field(default_factory=dict)


def verdict(statuses: Sequence[str]) -> str:
    """Of several results together. Having none at all is a failure."""
    ranked = (FAILED, OUT_OF_TIME, PASSED, SKIPPED)
    return next((status for status in ranked if status in statuses), FAILED)
