import unittest
from dataclasses import replace

import numpy as np

from tools.models.sweep.agreement import fault
from tools.models.sweep.entry import Entry

_PLAIN = Entry("Op", "", lambda _: None)


class AgreementTest(unittest.TestCase):
    def test_floats_may_differ_by_a_share_of_the_largest(self) -> None:
        expected = np.array([100, 0], np.float32)
        self.assertEqual(fault(_PLAIN, [expected + 0.005], [expected]), "")
        for error in (0.02, np.nan):
            self.assertIn("output 0 is off", fault(_PLAIN, [expected + error], [expected]))

    def test_integers_are_exact_unless_they_are_rounded(self) -> None:
        expected, rounded = np.array([200, 0], np.uint8), replace(_PLAIN, steps=1)
        self.assertNotEqual(fault(_PLAIN, [expected + 1], [expected]), "")
        self.assertEqual(fault(rounded, [expected + 1], [expected]), "")
        self.assertNotEqual(fault(rounded, [expected - 1], [expected]), "")

    def test_types_shapes_and_counts_must_match(self) -> None:
        expected = np.zeros(2, np.float32)
        for actual in ([expected.astype(np.float64)], [expected[:1]], []):
            self.assertNotEqual(fault(_PLAIN, actual, [expected]), "")

    def test_draws_agree_by_their_distribution(self) -> None:
        entry = replace(_PLAIN, is_random=True)
        first, second = np.random.default_rng(0).standard_normal((2, 10_000))
        self.assertEqual(fault(entry, [first], [second]), "")
        self.assertIn("mean", fault(entry, [first + 0.2], [second]))
        self.assertIn("deviation", fault(entry, [first * 1.2], [second]))
