"""The outcome of one check."""

from collections.abc import Callable
from dataclasses import dataclass

from tools.models.braid import BraidError


@dataclass(frozen=True)
class Figure:
    met: bool
    text: str

    def __str__(self) -> str:
        return f"{'PASS' if self.met else 'FAIL'} {self.text}"


def attempt(measure: Callable[[], Figure]) -> Figure:
    """A command that fails is a missed target."""
    try:
        return measure()
    except BraidError as error:
        return Figure(False, str(error))
