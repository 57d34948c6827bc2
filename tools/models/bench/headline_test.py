import json
import unittest
from dataclasses import asdict
from typing import Any

from tools.models.bench.headline import Headline
from tools.models.bench.marks import EXACT_ORT
from tools.models.bench.results import Entry, Race


def _saved(key: str, *races: Race) -> dict[str, Any]:
    return dict(json.loads(json.dumps({"setting": "a CPU", key: list(map(asdict, races))})))


def _race(title: str, speedup: float) -> Race:
    return Race(title, 0, {"Braid": Entry([1]), "ONNX Runtime": Entry([speedup], error=0.1)})


class HeadlineTest(unittest.TestCase):
    def test_it_joins_runs_and_the_later_result_counts(self) -> None:
        documents = [
            _saved("wide_races", _race("SSDlite", 9), _race("ResNet-50", 8)),
            _saved("quantized_races", _race("MiniLM, fp16", 2), _race("SmolLM2, genai fp32", 9)),
            _saved("wide_races", _race("SSDlite", 0.5)),
        ]
        expected = "3 models: geometric mean 2.00x, lowest 0.50x (SSDlite)"
        self.assertEqual(Headline.of(documents).lines(), [expected])
        self.assertIn(expected, Headline.of(documents).chart())

    def test_it_also_states_the_ratio_over_saturating_peers(self) -> None:
        race = _race("ResNet-50, QDQ", 0.5)
        race.entries[EXACT_ORT] = Entry([2], error=0.01)
        fair, every = Headline.of([_saved("quantized_races", race)]).lines()
        self.assertIn("lowest 2.00x", fair)
        self.assertIn("lowest 0.50x", every)
