"""Runs the tests that are written in Python, and ends with the line that CI adds up."""

import sys
import unittest

from tools.paths import ROOT


def main() -> None:
    files = sorted(file for top in ("tests", "tools") for file in (ROOT / top).rglob("*_test.py"))
    modules = [".".join(file.relative_to(ROOT).with_suffix("").parts) for file in files]
    suite = unittest.defaultTestLoader.loadTestsFromNames(modules)
    result = unittest.TextTestRunner(sys.stdout).run(suite)
    failed = len(result.failures) + len(result.errors)
    print(f"{result.testsRun - failed - len(result.skipped)} passed, {failed} failed")
    sys.exit(0 if result.wasSuccessful() else 1)


if __name__ == "__main__":
    main()
