"""Holds Braid to ONNX Runtime's results, and its inference to full shapes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from tools.harness.arrays import Array, Inputs
from tools.models.braid import Braid
from tools.models.figure import Figure
from tools.models.zoo import engines, generation
from tools.models.zoo.engines import Engine

_TOLERANCE = 1e-3


def _within(error: float, tolerance: float = _TOLERANCE) -> Figure:
    return Figure(error <= tolerance, f"error {error:.1e} of the range (at most {tolerance:.0e})")


@dataclass(frozen=True)
class Judge:
    braid: Braid
    tokens: int  # How many to decode.

    def _engines(self) -> tuple[Engine, Engine]:
        return partial(engines.command, self.braid), engines.reference

    def outputs(self, path: Path, inputs: Inputs, tolerance: float = _TOLERANCE) -> Figure:
        actual, expected = (engine(path)(inputs) for engine in self._engines())
        return _within(engines.distance(actual, expected), tolerance)

    def decoding(
        self,
        path: Path,
        prompt: Array,
        spell: Callable[[list[int]], str],
        encode: Callable[[Engine], Inputs] = lambda _: {},
    ) -> Figure:
        """Compares the token, logits, keys and values of every step. `prompt` has one row."""
        runs = (generation.decode(e, path, prompt, encode(e)) for e in self._engines())
        ids: list[int] = []
        error = 0.0
        for actual, expected in islice(zip(*runs, strict=True), self.tokens):
            error = max(error, engines.distance(actual, expected))
            ours, theirs = (generation.next_ids(outputs).item() for outputs in (actual, expected))
            if ours != theirs:
                return Figure(False, f"token {len(ids)} is {ours}, not {theirs}")
            ids.append(ours)
        figure = _within(error)
        return Figure(figure.met, f"{figure.text}, the same {len(ids)} tokens: {spell(ids)!r}")

    def shapes(self, path: Path) -> Figure:
        values = self.braid.infer(path)["values"]
        vague = [v["name"] for v in values if v["shape"] is None or None in v["shape"]]
        text = f"{len(values) - len(vague)} of {len(values)} values have a full shape"
        return Figure(not vague, f"{text}, but not {vague[0]}" if vague else text)
