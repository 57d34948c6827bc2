"""The JSON report, and what the script prints as it goes."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from . import targets
from .host import NO_GPU
from .results import FAILED, OUT_OF_TIME, PASSED, SKIPPED, Json, Result, verdict

_PRINTED_CHARACTERS = 600


def _print_result(result: Result) -> None:
    if result.status in (FAILED, OUT_OF_TIME):
        print(f"  {result.status.upper()} {result.name}: {result.detail[:_PRINTED_CHARACTERS]}")
    if engines := result.data.get("engines"):
        times = ", ".join(f"{name} {e['median_ms']:.3f} ms" for name, e in engines.items())
        print(f"  {result.name} on {result.data['device']}: {times}")
        # The targets are a GPU's.
        for row in result.data["speedups"] if result.data["device"] != "cpu" else ():
            print(f"    {targets.describe(row)}")


class Report:
    """The file is replaced whole after each part, so it is valid however the script ends."""

    def __init__(self, path: Path, host: Json) -> None:
        self._path = path
        self._host = host
        self._parts: list[Json] = []
        self.headline = (
            f"Running on {host['gpu']}"
            if host["gpu"]
            else f"This script {NO_GPU}, so it runs only its CPU half: {host['why_no_gpu']}"
        )
        self._write("unfinished")

    def _write(self, status: str) -> None:
        document = {"version": 1, "status": status, **self._host, "parts": self._parts}
        partial = self._path.with_name(f".{self._path.name}.{os.getpid()}")
        try:
            partial.write_text(json.dumps(document, indent=1, allow_nan=False) + "\n")
            partial.replace(self._path)
        finally:
            partial.unlink(missing_ok=True)

    def add(self, name: str, results: Sequence[Result], seconds: float) -> None:
        statuses = [result.status for result in results]
        counts = Counter(statuses)
        listed = [
            {"name": r.name, "status": r.status, "detail": r.detail} | r.data for r in results
        ]
        part = {"name": name, "status": verdict(statuses), "seconds": round(seconds, 1)}
        self._parts.append({**part, "counts": counts, "results": listed})
        self._write("unfinished")
        totals = ", ".join(f"{count} {status}" for status, count in counts.items()) or "no results"
        print(f"{name}: {totals} in {seconds:.0f} s")
        for result in results:
            _print_result(result)
        for note in dict.fromkeys(r.detail for r in results if r.status in (PASSED, SKIPPED)):
            if note:
                print(f"  note: {note[:_PRINTED_CHARACTERS]}")

    def finish(self) -> bool:
        """Whether nothing failed or ran out of time. A missed target is neither."""
        status = verdict([part["status"] for part in self._parts])
        self._write(status)
        rows = [row for p in self._parts for r in p["results"] for row in r.get("speedups", ())]
        met = Counter(row["met"] for row in rows if row["h100_target"])
        if self._host["gpu"]:
            print(f"H100 targets: {met[True]} met, {met[False]} missed, {met[None]} not measured")
        else:
            print(f"This script {NO_GPU}. No GPU code ran, and no H100 target was measured.")
        print(f"Result: {status}. The report is {self._path}")
        return status in (PASSED, SKIPPED)
