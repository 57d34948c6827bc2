"""Reads and rewrites the list of the tests that are expected to fail, each with its reason."""

from collections.abc import Mapping, Sequence

from tools.onnx_tests.verdicts import Verdicts

_HEADER = (
    "# ONNX backend tests that fail on some back end, and why.",
    "# `tools/onnx_tests/run --update` rewrites the list, and keeps the reasons.",
)


def parse(text: str) -> dict[str, str]:
    lines = [line for line in text.splitlines() if line and not line.startswith("#")]
    return {name: reason for name, _, reason in (line.partition(": ") for line in lines)}


def to_text(known: Mapping[str, str]) -> str:
    return "\n".join([*_HEADER, *(f"{name}: {known[name]}" for name in sorted(known)), ""])


def updated(known: Mapping[str, str], runs: Sequence[Verdicts]) -> dict[str, str]:
    """Tests that did not run stay listed. A new failure's reason is the command's message."""
    ran = {name for run in runs for name in run}
    result = {name: reason for name, reason in known.items() if name not in ran}
    for run in runs:
        result |= {name: known.get(name) or message for name, message in run.items() if message}
    return result
