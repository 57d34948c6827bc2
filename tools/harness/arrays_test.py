import unittest

import numpy as np

from tools.harness.arrays import absolute, error, magnitude


class ErrorTest(unittest.TestCase):
    def test_is_a_share_of_its_own_outputs_scale(self) -> None:
        wide, narrow = np.array([0.0, 100]), np.array([-2.0, -4])
        actual, expected = [wide + 1, narrow + 0.5], [wide, narrow]
        self.assertEqual(error(actual, expected), 0.25)
        self.assertEqual(error(actual, expected, magnitude), 0.125)
        self.assertEqual(error(actual, expected, absolute), 1)

    def test_integers_do_not_wrap_around(self) -> None:
        self.assertEqual(error([np.array([0, 4], np.uint8)], [np.array([2, 6], np.uint8)]), 0.5)

    def test_a_malformed_output_is_infinitely_wrong(self) -> None:
        right = np.array([0.0, 1])
        for wrong in (np.array([0, np.nan]), right[np.newaxis], right.astype(np.float32)):
            self.assertEqual(error([right, wrong], [right, right]), np.inf)
        self.assertEqual(error([right], [right, right]), np.inf)
        self.assertEqual(error([right * 0], [right * 0]), np.inf)
