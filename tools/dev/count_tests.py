"""Counts the test cases of one `bazel test` from its build event file (--build_event_json_file).

The events say which reports belong to that invocation: bazel-testlogs also holds stale ones.
"""

import json
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree

Event = dict[str, Any]


def _outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    if case.find("skipped") is not None or case.get("status") == "notrun":
        return "skipped"
    return "passed"


def _count_result(result: Event) -> Counter[str]:
    counts: Counter[str] = Counter()
    try:
        (uri,) = (f["uri"] for f in result.get("testActionOutput", []) if f["name"] == "test.xml")
        report = ElementTree.parse(Path(unquote(urlparse(uri).path)))
        counts.update(map(_outcome, report.iter("testcase")))
    except (ValueError, OSError, ElementTree.ParseError):
        counts["failed"] = 1
    # A leak or a crash at exit fails the binary after it has written a clean report.
    if result["status"] != "PASSED" and not counts["failed"]:
        counts["failed"] = 1
    return counts


def count(events: Iterable[Event]) -> Counter[str]:
    """A test that should have run and left no result, as when it does not build, is one failure."""
    counts: Counter[str] = Counter()
    expected, accounted_for = set(), set()
    for event in events:
        ((kind, identity),) = event["id"].items()
        if "testSize" in event.get("configured", {}):
            expected.add(identity["label"])
        elif event.get("aborted", {}).get("reason") == "SKIPPED":
            accounted_for.add(identity.get("label"))
        elif kind == "testResult" and "testResult" in event:
            accounted_for.add(identity["label"])
            counts += _count_result(event["testResult"])
    counts["failed"] += len(expected - accounted_for)
    return counts


def main() -> None:
    with Path(sys.argv[1]).open() as lines:
        counts = count(map(json.loads, lines))
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")


if __name__ == "__main__":
    main()
