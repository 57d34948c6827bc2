"""Builds the bundle, unpacks it in an empty folder, and runs it with any GPU hidden."""

import json
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from tools.dev import cuda_targets
from tools.gpu_bundle.results import Json
from tools.paths import CACHE, ROOT

_ARCHIVE = ROOT / "bazel-bin" / "tools" / "gpu_bundle.tar.xz"
_PROGRAMS = ("braid", "gpu_test", "timer")
# glibc, and the driver if the machine has one.
_FROM_THE_HOST = re.compile(r"(ld-linux-x86-64|lib(c|m|dl|rt|pthread|cuda|nvidia-[\w-]+))\.so.*")


class BundleTest(unittest.TestCase):
    root: Path
    logs: Path
    printed: str
    report: Json

    @classmethod
    def setUpClass(cls) -> None:
        if not cuda_targets.build("//tools:gpu_bundle"):
            raise unittest.SkipTest(cuda_targets.NO_CUDA)
        scratch = Path(cls.enterClassContext(tempfile.TemporaryDirectory())).resolve()
        cls.root, cls.logs = scratch / "an empty folder", scratch / "logs"
        cls.root.mkdir()
        cls.logs.mkdir()
        subprocess.run(["tar", "-xf", _ARCHIVE], cwd=cls.root, check=True)
        done = cls._run(cls.root / "run", "--report", scratch / "report.json")
        if done.returncode != 0:
            raise AssertionError(done.stdout + done.stderr)
        cls.printed = done.stdout
        cls.report = json.loads((scratch / "report.json").read_text())

    @classmethod
    def _run(cls, *command: str | Path) -> subprocess.CompletedProcess[str]:
        environment = {
            "PATH": "/usr/bin:/bin",
            "PYTHON": sys.executable,
            "CUDA_VISIBLE_DEVICES": "-1",
            # The loader logs every file that it tries, and every library that it starts.
            "LD_DEBUG": "libs",
            "LD_DEBUG_OUTPUT": str(cls.logs / "loader"),
        }
        return subprocess.run(
            command, cwd="/", env=environment, capture_output=True, text=True, check=False
        )

    def _part(self, name: str) -> Json:
        return next(dict(part) for part in self.report["parts"] if part["name"] == name)

    def test_is_under_55_mib(self) -> None:
        self.assertLess(_ARCHIVE.stat().st_size, 55 << 20)

    def test_says_that_it_found_no_gpu(self) -> None:
        self.assertIn("found no GPU", self.printed.splitlines()[0])
        self.assertIsNone(self.report["gpu"])
        self.assertIn(self.report["why_no_gpu"], self.printed)
        for name in ("compiled-only", "conformance", "nccl", "other-tests", "sanitizer"):
            self.assertEqual(self._part(name)["status"], "skipped", name)

    def test_runs_the_cpu_half_and_judges_no_target(self) -> None:
        self.assertEqual(self.report["status"], "passed")
        self.assertEqual(self._part("cases")["status"], "passed")
        for name, count in (("matmul", 6), ("graphs", 5)):
            self.assertEqual(self._part(name)["counts"], {"passed": count})
            for result in self._part(name)["results"]:
                self.assertEqual(result["device"], "cpu")
                self.assertTrue(result["engines"]["Braid"]["agrees"])
                self.assertEqual({row["met"] for row in result["speedups"]}, {None})

    def test_the_second_script_runs_small_networks_and_judges_no_target(self) -> None:
        path = self.logs.parent / "fp16.json"
        done = self._run(self.root / "run-fp16", "--report", path)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        self.assertIn("no H100 target was measured", done.stdout)
        parts = json.loads(path.read_text())["parts"]
        counts = {part["name"]: part["counts"] for part in parts}
        self.assertEqual(counts, {"bert": {"passed": 2}, "resnet": {"passed": 2}})
        for result in (result for part in parts for result in part["results"]):
            self.assertTrue(result["engines"]["Braid"]["agrees"])
            self.assertEqual({row["met"] for row in result["speedups"]}, {None})

    def test_programs_never_look_in_the_build_cache(self) -> None:
        # Also by themselves, without the search path that the script sets.
        for program in _PROGRAMS:
            self.assertIn(self._run(self.root / "bin" / program, "--help").returncode, (0, 2))
        seen = set()
        for log in self.logs.iterdir():
            text = log.read_text()
            started = re.search(r"initialize program: (.*)", text)
            if not started or Path(started[1]).parent != self.root / "bin":
                continue
            seen.add(Path(started[1]).name)
            self.assertNotIn(str(CACHE), text)
            self.assertNotIn(str(ROOT), text)
            for library in map(Path, re.findall(r"calling init: (.+)", text)):
                if not _FROM_THE_HOST.fullmatch(library.name):
                    self.assertEqual(library.resolve().parent, self.root / "lib")
        self.assertEqual(seen, set(_PROGRAMS))

    def test_reports_what_the_time_did_not_allow(self) -> None:
        path = self.logs.parent / "hurried.json"
        done = self._run(self.root / "run", "--only", "graphs", "--seconds", "1", "--report", path)
        self.assertEqual(done.returncode, 1)
        self.assertEqual(json.loads(path.read_text())["status"], "out of time")
