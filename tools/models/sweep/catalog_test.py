import collections
import unittest

import numpy as np

from tools.models.sweep import catalog
from tools.models.sweep.entry import cases

_CASES = [case for entry in catalog.ENTRIES for case in cases(entry)]


class CatalogTest(unittest.TestCase):
    def test_the_registry_is_read(self) -> None:
        self.assertLessEqual({"Abs", "Xor", "com.microsoft.MatMulNBits"}, catalog.registered())

    def test_every_registered_operator_has_an_entry(self) -> None:
        self.assertEqual(catalog.missing(), [], "add them under tools/models/sweep/cases")

    def test_titles_are_unique(self) -> None:
        counts = collections.Counter(case.title for case in _CASES)
        self.assertEqual([title for title, count in counts.items() if count > 1], [])

    def test_each_model_holds_its_operator_and_has_inputs_for_it(self) -> None:
        for case in (case for case in _CASES if not case.large):
            with self.subTest(case.title):
                made = case.graph(seed=0)
                graph = made.model.graph
                self.assertIn(case.op, {f"{n.domain}.{n.op_type}".lstrip(".") for n in graph.node})
                self.assertEqual([value.name for value in graph.input], list(made.inputs))
                self.assertTrue(graph.output)

    def test_the_seed_alone_decides_shapes_and_values(self) -> None:
        case = next(case for case in _CASES if case.op == "Relu" and not case.large)
        np.testing.assert_array_equal(case.graph(3).inputs["x0"], case.graph(3).inputs["x0"])
        widths = {case.graph(seed).inputs["x0"].shape[-1] for seed in range(20)}
        self.assertEqual({width % 2 for width in widths}, {0, 1})
