import unittest

from tools.models.bench import matmuls


class ShapesTest(unittest.TestCase):
    def test_the_seed_decides_them(self) -> None:
        self.assertEqual(matmuls.shapes(1), matmuls.shapes(1))
        self.assertNotEqual(matmuls.shapes(1), matmuls.shapes(2))

    def test_none_is_thin_and_some_are_odd(self) -> None:
        for seed in range(5):
            extents = [n for m in matmuls.shapes(seed) for n in (*m.a[-2:], m.b[-1])]
            self.assertGreaterEqual(min(extents), 16)
            self.assertGreater(sum(n % 2 for n in extents), len(extents) / 10)

    def test_flops_count_the_broadcast_batch(self) -> None:
        matmul = matmuls.MatMul((48, 1, 24, 80), (1, 12, 80, 40))
        self.assertEqual(matmul.flops, 2 * 48 * 12 * 24 * 80 * 40)
