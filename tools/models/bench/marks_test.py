import unittest

import numpy as np

from tools.models.bench import marks
from tools.models.bench.marks import EXACT_ORT, Standing
from tools.models.bench.results import Entry, Race

_MIB = 2**20


def _standing(braid: Entry, *, exact: bool = True, is_extra: bool = False) -> Standing:
    """ONNX Runtime's defaults are the fastest, and have five times the error of exact sums."""
    entries = {
        "Braid": braid,
        "ONNX Runtime": Entry([2], error=0.5, peak_bytes=100 * _MIB),
        "OpenVINO": Entry([4], error=0.105),
    }
    if exact:
        entries[EXACT_ORT] = Entry([6], error=0.1, peak_bytes=200 * _MIB)
    return Standing(Race("model", 0, entries), is_extra)


def _met(*standings: Standing) -> list[bool]:
    """For speed, memory and error."""
    return [figure.met for figure in marks.verdicts(standings)]


class MarksTest(unittest.TestCase):
    def test_a_peer_that_saturates_is_not_the_mark_but_is_reported(self) -> None:
        standing = _standing(Entry([2], error=0.1))
        self.assertEqual((standing.saturating(), standing.fair_lead()), (["ONNX Runtime"], 2))
        self.assertEqual(_met(standing), [True, True, True])
        unfair, both = marks.notes([standing])
        self.assertIn("5.0x the error", unfair)
        self.assertIn("geometric mean 1.000x", both)
        self.assertIn("2.00x     1.00x", marks.summary([standing]))

    def test_every_peer_is_a_mark_where_none_can_saturate(self) -> None:
        standing = _standing(Entry([2], error=0.5), exact=False)
        self.assertEqual(_met(standing), [False, True, True])
        self.assertEqual(list(marks.notes([standing])), [])

    def test_the_error_is_held_to_that_of_exact_sums(self) -> None:
        for error, met in ((0.109, True), (0.111, False), (np.inf, False)):
            self.assertEqual(_met(_standing(Entry([1], error=error))), [True, True, met])

    def test_errors_of_float32_rounding_count_as_equal(self) -> None:
        entries = {"Braid": Entry(error=3e-6), "ONNX Runtime": Entry(error=0)}
        self.assertEqual(Standing(Race("model", 0, entries)).error_ratio(), 1)

    def test_memory_is_held_to_that_of_the_defaults(self) -> None:
        self.assertEqual(_met(_standing(Entry([1], peak_bytes=101 * _MIB))), [True, False, True])

    def test_no_target_covers_an_extra_row(self) -> None:
        poor = _standing(Entry([99], error=1, peak_bytes=999 * _MIB), is_extra=True)
        self.assertEqual(_met(_standing(Entry([1])), poor), [True, True, True])
        self.assertEqual(_met(poor), [])
