import unittest
from pathlib import Path

from tools.onnx_tests import known_failures
from tools.onnx_tests.verdicts import Verdicts


class KnownFailuresTest(unittest.TestCase):
    def test_an_update_keeps_reasons_and_tests_that_did_not_run(self) -> None:
        known = known_failures.parse("# Note\nold: outdated: see errata\nfixed: a\nnot_run: b\n")
        cpu: Verdicts = {"old": "off by 1", "fixed": None, "new": None}
        gpu: Verdicts = {"old": None, "fixed": None, "new": "off by 2"}
        text = known_failures.to_text(known_failures.updated(known, [cpu, gpu]))
        self.assertEqual(
            known_failures.parse(text),
            {"old": "outdated: see errata", "new": "off by 2", "not_run": "b"},
        )

    def test_every_listed_failure_has_a_reason(self) -> None:
        known = known_failures.parse(Path(__file__).with_name("known_failures.txt").read_text())
        self.assertEqual([name for name, reason in known.items() if not reason], [])
