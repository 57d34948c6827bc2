"""Runs `braid check`, and sets its verdicts against the list of known failures."""

import subprocess
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path

_TIMEOUT_SECONDS = 300

# Each test's reason for failing, or None if it passed.
Verdicts = dict[str, str | None]


def check(command: Sequence[str], folders: Sequence[Path]) -> Verdicts:
    """The folders have different names. A crash or a hang fails only the test that caused it."""
    try:
        result = subprocess.run(
            [*command, *map(str, folders)],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
            check=False,
        )
        verdicts = parse(result.stdout)
        complete = set(verdicts) == {folder.name for folder in folders}
        if complete and result.returncode == int(any(verdicts.values())):
            return verdicts
        trouble = " ".join([f"exited with {result.returncode}:", *result.stderr.split()])
    except subprocess.TimeoutExpired:
        trouble = f"did not end in {_TIMEOUT_SECONDS} s"
    if len(folders) == 1:
        return {folders[0].name: trouble}
    half = len(folders) // 2
    return check(command, folders[:half]) | check(command, folders[half:])


def parse(output: str) -> Verdicts:
    verdicts: Verdicts = {}
    for line in output.splitlines():
        word, _, rest = line.partition(" ")
        name, _, reason = rest.partition(": ")
        if word in ("PASS", "FAIL"):
            verdicts[name] = None if word == "PASS" else reason or "no reason given"
    return verdicts


@dataclass
class Tally:
    passed: int = 0
    failed: int = 0
    known: int = 0
    lines: list[str] = field(default_factory=list)

    def add(self, device: str, verdicts: Mapping[str, str | None], known: Set[str]) -> None:
        for name, reason in verdicts.items():
            if reason is None:
                self.passed += 1
                if name in known:
                    self.lines.append(f"FIXED {device} {name}: take it off the known failures")
            elif name in known:
                self.known += 1
                self.lines.append(f"KNOWN {device} {name}: {reason}")
            else:
                self.failed += 1
                self.lines.append(f"FAIL {device} {name}: {reason}")
