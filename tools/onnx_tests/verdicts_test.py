import sys
import unittest
from pathlib import Path

from tools.onnx_tests import verdicts

# Stands in for `braid check`: each folder's name says what becomes of it.
_COMMAND = """
import os, sys
for name in sys.argv[1:]:
    if name == "crash":
        os._exit(3)
    if name != "silent":
        print("FAIL wrong: output 0: off" if name == "wrong" else "PASS " + name, flush=True)
sys.exit("wrong" in sys.argv)
"""


class VerdictsTest(unittest.TestCase):
    def test_a_crash_or_a_skip_fails_only_its_own_test(self) -> None:
        folders = [Path(name) for name in ("first", "crash", "wrong", "silent", "last")]
        self.assertEqual(
            verdicts.check([sys.executable, "-c", _COMMAND], folders),
            {
                "first": None,
                "crash": "exited with 3:",
                "wrong": "output 0: off",
                "silent": "exited with 0:",
                "last": None,
            },
        )

    def test_only_a_lost_pass_fails_and_a_known_failure_is_no_pass(self) -> None:
        tally = verdicts.Tally()
        results = {"good": None, "fixed": None, "old": "why", "lost": "how"}
        tally.add("cpu", results, {"fixed", "old"})
        self.assertEqual((tally.passed, tally.failed, tally.known), (2, 1, 1))
        self.assertEqual(
            [line.split(":")[0] for line in tally.lines],
            ["FIXED cpu fixed", "KNOWN cpu old", "FAIL cpu lost"],
        )
