import unittest

import numpy as np

from tools.models.wide import distances


class DetectionsTest(unittest.TestCase):
    def setUp(self) -> None:
        rng = np.random.default_rng(0)
        self.found = [rng.uniform(0, 300, (60, 4)), rng.random(60), rng.integers(0, 80, 60)]

    def test_order_and_one_missing_box_do_not_count(self) -> None:
        self.assertEqual(distances.detections([x[:0:-1] for x in self.found], self.found), 0)

    def test_missing_or_extra_boxes_do(self) -> None:
        fewer = [x[:45] for x in self.found]
        self.assertGreater(distances.detections(fewer, self.found), 0.1)
        self.assertGreater(distances.detections(self.found, fewer), 0.1)
        self.assertEqual(distances.detections([x[:0] for x in self.found], self.found), np.inf)

    def test_so_does_an_error_in_any_output(self) -> None:
        for index, error in enumerate((3, 0.01, 1)):
            wrong = [x + error * (k == index) for k, x in enumerate(self.found)]
            self.assertGreater(distances.detections(wrong, self.found), 0.009)


class LengthsTest(unittest.TestCase):
    def test_only_another_length_or_a_nan_counts(self) -> None:
        ones = np.ones(4)
        self.assertEqual(distances.lengths([-ones], [ones]), 0)
        self.assertEqual(distances.lengths([ones[1:]], [ones]), np.inf)
        self.assertEqual(distances.lengths([ones * np.nan], [ones]), np.inf)
