"""Joins the saved results of separate runs, and draws the chart of the wide set from them."""

import argparse
import json
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tools.models.bench import chart, marks, quantized, wide
from tools.models.bench.results import Race

_FLOAT32 = [model.title for model in wide.ROWS.values()]
_QUANTIZED = [row.title for row in quantized.ROWS.values() if row.form and not row.is_extra]


def _in_order(documents: Sequence[dict[str, Any]], key: str, titles: Sequence[str]) -> list[Race]:
    """Of two results for one model, the later document's counts."""
    saved = {race["title"]: race for document in documents for race in document.get(key, [])}
    races = (Race.from_json(saved[title]) for title in titles if title in saved)
    return [race for race in races if race.rivals()]


def _range(races: Sequence[Race]) -> str:
    mean = statistics.geometric_mean(race.lead() for race in races)
    lowest = min(races, key=Race.lead)
    return f"geometric mean {mean:.2f}x, lowest {lowest.lead():.2f}x ({lowest.title})"


@dataclass(frozen=True)
class Headline:
    settings: list[str]
    float32: list[Race]
    fresh: list[Race]
    quantized: list[Race]

    @staticmethod
    def of(documents: Sequence[dict[str, Any]]) -> "Headline":
        """Each is a bench.json."""
        return Headline(
            list(dict.fromkeys(document["setting"] for document in documents)),
            _in_order(documents, "wide_races", _FLOAT32),
            _in_order(documents, "fresh_races", [wide.fresh_title(title) for title in _FLOAT32]),
            _in_order(documents, "quantized_races", _QUANTIZED),
        )

    def _fair(self) -> list[Race]:
        return [marks.Standing(race).fair_race() for race in self.quantized]

    def lines(self) -> list[str]:
        """None if there is nothing to draw."""
        races, every = [*self.float32, *self._fair()], [*self.float32, *self.quantized]
        if not races:
            return []
        lines = [f"{len(races)} models: {_range(races)}"]
        if races != every:
            lines.append(f"With the peers whose 8-bit sums saturate on this CPU: {_range(every)}")
        return lines

    def chart(self) -> str:
        races = [*self.float32, *self.quantized]
        versions = {
            f"{name} {'.'.join(entry.version.split('.')[:2])}": None
            for race in races
            for name, entry in race.entries.items()
            if entry.version and name != marks.EXACT_ORT
        }
        sections = {"Float32": self.float32, "Quantized and 16-bit": self._fair()}
        title = f"Braid's speed-up over {'the faster of ' * (len(versions) > 1)}"
        return chart.draw(title + " and ".join(versions), [*self.lines(), *self.settings], sections)


def _main() -> None:
    parser = argparse.ArgumentParser(prog="tools/models/run chart", description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="bench.json files; later ones win")
    parser.add_argument("--out", type=Path, required=True, help="the SVG file to write")
    arguments = parser.parse_args()
    try:
        headline = Headline.of([json.loads(path.read_bytes()) for path in arguments.results])
    except (ValueError, KeyError, TypeError) as error:
        parser.error(f"these are not results of `tools/models/run bench`: {error!r}")
    if not headline.lines():
        parser.error("these results have no wide or quantized model beside a peer")
    standings = [marks.Standing(race) for race in headline.quantized]
    figures = [*wide.verdicts(headline.float32, headline.fresh), *marks.verdicts(standings)]
    if standings:
        print(marks.summary(standings))
    print(*figures, *headline.lines(), sep="\n")
    arguments.out.write_text(headline.chart())


if __name__ == "__main__":
    try:
        _main()
    except OSError as error:
        sys.exit(str(error))
