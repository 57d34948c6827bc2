import unittest

import numpy as np

from tools.models.bench.fidelity import least_cosine, rms_error


class RmsErrorTest(unittest.TestCase):
    def test_it_pools_the_outputs(self) -> None:
        # The mean of each output's own error would be 1/6.
        expected = [np.array([3.0]), np.array([0.0, 4.0])]
        self.assertAlmostEqual(rms_error([np.array([4.0]), expected[1]], expected), 0.2)

    def test_a_nan_or_a_wrong_shape_is_infinitely_wrong(self) -> None:
        for actual in ([np.array([1, np.nan])], [np.ones((1, 2))], []):
            self.assertEqual(rms_error(actual, [np.ones(2)]), np.inf)


class LeastCosineTest(unittest.TestCase):
    def test_it_pools_the_kept_tokens_and_takes_the_worst_sentence(self) -> None:
        masks = np.array([[[1, 1, 0]], [[1, 0, 0]]])
        expected = [np.array([[[1, 0], [1, 0], [0, 0]]]), np.array([[[0, 1], [0, 0], [0, 0]]])]
        actual = [np.array([[[3, 0], [0, 4], [-9, 9]]]), np.array([[[0, 5], [7, 0], [7, 0]]])]
        self.assertAlmostEqual(least_cosine(actual, expected, masks), 0.6)
        self.assertAlmostEqual(least_cosine(actual[1:], expected[1:], masks[1:]), 1)
