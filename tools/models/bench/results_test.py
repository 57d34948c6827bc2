import unittest

import numpy as np

from tools.models.bench import report
from tools.models.bench.results import Entry, Race, overall


def _race(**ms: list[float]) -> Race:
    return Race("model", 4_000_000, {name: Entry(times) for name, times in ms.items()})


class ResultsTest(unittest.TestCase):
    def test_a_speedup_pairs_the_rounds(self) -> None:
        # The ratio of the medians would be 1.5.
        self.assertEqual(_race(ours=[1, 2, 10], theirs=[2, 3, 20]).speedup("theirs"), 2)

    def test_the_lead_is_over_the_fastest_rival(self) -> None:
        race = _race(ours=[2], slow=[8], fast=[1], middling=[3])
        self.assertEqual((race.fastest_rival(), race.lead()), ("fast", 0.5))

    def test_the_spread_leaves_out_an_outlier(self) -> None:
        self.assertAlmostEqual(Entry([9, 9, 10, 11, 500]).spread, 0.2)

    def test_a_target_needs_both_the_mean_and_the_lowest(self) -> None:
        self.assertTrue(overall("", [1, 4], mean=1.99, least=1).met)
        self.assertFalse(overall("", [1, 4], mean=2.01, least=1).met)
        self.assertFalse(overall("", [0.9, 40], mean=2, least=1).met)

    def test_a_table_gives_the_share_of_the_peak(self) -> None:
        rows = report.table(_race(ours=[2], theirs=[4]), peak_gflops=10).splitlines()
        self.assertEqual(rows[1].split(), ["ours", "2.000", "0%", "20%", "0", "0.0e+00"])
        self.assertIn("2.00x (2.00 to 2.00)     10%", rows[2])

    def test_a_lower_precision_excuses_only_braids_finite_error(self) -> None:
        def agrees(braid: float, peer: float, precision: str) -> bool:
            entries = {"Braid": Entry(error=braid), "Peer": Entry(error=peer)}
            return report.agreement([Race("model", 0, entries)], precision).met

        self.assertTrue(agrees(1e-6, 1e-6, "fp32"))
        self.assertFalse(agrees(1e-2, 1e-6, "fp32"))
        self.assertTrue(agrees(1e-2, 1e-6, "bf16"))
        self.assertFalse(agrees(1e-6, 1e-2, "bf16"))
        self.assertFalse(agrees(np.inf, 1e-6, "bf16"))
