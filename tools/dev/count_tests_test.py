import tempfile
import unittest
from pathlib import Path

from tools.dev.count_tests import Event, count

_CONFIGURED = {"id": {"targetConfigured": {"label": "//:t"}}, "configured": {"testSize": "SMALL"}}


class CountTest(unittest.TestCase):
    def _result(self, status: str, cases: str) -> Event:
        report = Path(self.enterContext(tempfile.TemporaryDirectory())) / "test.xml"
        report.write_text(f"<testsuites><testsuite>{cases}</testsuite></testsuites>")
        outputs = [{"name": "test.xml", "uri": report.as_uri()}]
        return {
            "id": {"testResult": {"label": "//:t"}},
            "testResult": {"status": status, "testActionOutput": outputs},
        }

    def _expect(self, events: list[Event], passed: int, failed: int, skipped: int = 0) -> None:
        counts = count([_CONFIGURED, *events])
        self.assertEqual(
            (counts["passed"], counts["failed"], counts["skipped"]), (passed, failed, skipped)
        )

    def test_skipped_and_disabled_cases_are_not_passes(self) -> None:
        cases = '<testcase/><testcase><skipped/></testcase><testcase status="notrun"/>'
        self._expect([self._result("PASSED", cases)], passed=1, failed=0, skipped=2)

    def test_a_case_with_two_failures_counts_once(self) -> None:
        cases = "<testcase/><testcase><failure/><failure/></testcase>"
        self._expect([self._result("FAILED", cases)], passed=1, failed=1)

    def test_a_failure_after_a_clean_report_counts(self) -> None:
        self._expect([self._result("FAILED", "<testcase/>")], passed=1, failed=1)

    def test_a_broken_report_is_a_failure(self) -> None:
        self._expect([self._result("PASSED", "<testcase")], passed=0, failed=1)

    def test_an_unbuilt_test_is_a_failure(self) -> None:
        self._expect([], passed=0, failed=1)

    def test_an_incompatible_test_is_left_out(self) -> None:
        skipped = {"id": {"targetCompleted": {"label": "//:t"}}, "aborted": {"reason": "SKIPPED"}}
        self._expect([skipped], passed=0, failed=0)
