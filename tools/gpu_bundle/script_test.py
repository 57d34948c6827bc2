"""Tests what the script does only on a GPU host, or when something goes wrong."""

import json
import math
import os
import tempfile
import time
import unittest
from pathlib import Path

import numpy as np

from tools.gpu_bundle import benchmarks, gpu_tests, host, process, targets, workloads
from tools.gpu_bundle.braid_timer import BraidTimer
from tools.gpu_bundle.process import Deadline, Outcome
from tools.gpu_bundle.results import FAILED, OUT_OF_TIME, PASSED, SKIPPED, verdict
from tools.harness import onnx_layers
from tools.harness.arrays import Array, Shape


class ScriptTest(unittest.TestCase):
    def test_pips_libraries_precede_the_toolkits(self) -> None:
        top = Path(self.enterContext(tempfile.TemporaryDirectory()))
        names = ("lib", "site/nvidia/cu13/lib", "site/nvidia/cudnn/lib", "mine", "cuda/lib64")
        for name in names:
            (top / name).mkdir(parents=True)
        environment = {"LD_LIBRARY_PATH": f":{top}/mine:{top}/gone", "CUDA_HOME": f"{top}/cuda"}
        found = host.library_path(top, [f"{top}/site"], environment)
        self.assertEqual(found[: len(names)], [str(top / name) for name in names])

    def test_a_deadline_ends_a_program(self) -> None:
        start = time.monotonic()
        outcome = process.run(["sleep", "100"], Deadline(start + 0.1), Path(), os.environ)
        self.assertEqual(outcome.failure("sleep").status, OUT_OF_TIME)
        self.assertLess(time.monotonic() - start, 50)

    def test_one_timer_serves_every_request_until_one_fails(self) -> None:
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        program = folder / "timer"
        program.write_text(
            '#!/bin/sh\nwhile read -r word; do\n[ "$word" = bad ] && echo why >&2 && exit 1\n'
            'echo "{\\"process\\": $$}"\ndone\n'
        )
        program.chmod(0o700)
        timer = BraidTimer(program, os.environ, folder / "log")
        first = timer.measure(["good"], 1)
        self.assertEqual(timer.measure(["good"], 1), first)
        with self.assertRaisesRegex(RuntimeError, "exited with 1: why"):
            timer.measure(["bad"], 1)
        self.assertNotEqual(timer.measure(["good"], 1), first)
        self.assertEqual(timer.close(), 0)

    def test_lists_tests_without_their_parameters(self) -> None:
        listing = "Running main() from main.cc\nA.\n  One/cuda  # GetParam() = 1.\nB.\n  Two\n"
        self.assertEqual(gpu_tests.parse_listing(listing), ["A.One/cuda", "B.Two"])

    def test_a_test_passes_only_if_it_ran_and_its_process_succeeded(self) -> None:
        ok, skipped = "[       OK ] A.B (1 ms)", "a.cc:1: Skipped\nwhy\n[  SKIPPED ] A.B (0 ms)"
        outcomes = (Outcome(0, ok), Outcome(86, ok), Outcome(0, "0 tests"), Outcome(0, skipped))
        results = [gpu_tests.judge("A.B", outcome) for outcome in outcomes]
        self.assertEqual([r.status for r in results], [PASSED, FAILED, FAILED, SKIPPED])
        self.assertEqual(results[-1].detail, "why")
        self.assertEqual(verdict([]), FAILED)

    def test_one_process_of_tests_is_judged_test_by_test(self) -> None:
        def statuses(status: int | None, *ends: str) -> list[str]:
            logs = (f"[ RUN      ] A.{i}\n{end} A.{i} (1 ms)\n" for i, end in enumerate(ends))
            outcome = Outcome(status, "".join(logs))
            return [r.status for r in gpu_tests.judge_several(["A.0", "A.1", "A.2"], outcome)]

        ok, failed, skipped = "[       OK ]", "[  FAILED  ]", "[  SKIPPED ]"
        self.assertEqual(statuses(1, failed, skipped, ok), [FAILED, SKIPPED, PASSED])
        self.assertEqual(statuses(None, ok, ""), [PASSED, OUT_OF_TIME])
        self.assertEqual(statuses(-11, ok, ok, ok), [PASSED, PASSED, FAILED])
        self.assertEqual(statuses(1, ok, ok, ok), [PASSED, PASSED, FAILED])
        self.assertEqual(statuses(None), [OUT_OF_TIME] * 3)

    def test_a_killed_worker_keeps_its_results_and_names_the_rest(self) -> None:
        lines = (["a", "b", "c"], {"name": "a", "status": PASSED})
        out = "".join(f"noise\n{benchmarks.MARK}{json.dumps(line)}\n" for line in lines)
        results = benchmarks.collect(Outcome(None, out + benchmarks.MARK + '{"name": "b'))
        expected = [("a", PASSED), ("b", OUT_OF_TIME), ("c", OUT_OF_TIME)]
        self.assertEqual([(r.name, r.status) for r in results], expected)
        self.assertEqual([r.status for r in benchmarks.collect(Outcome(1))], [FAILED])

    def test_only_right_results_on_a_gpu_meet_or_miss_targets(self) -> None:
        engines = {
            targets.DEFAULT: {"median_ms": 2, "agrees": True},
            targets.ONE_STREAM: {"median_ms": 3, "agrees": True},
            targets.FOUR_STREAMS: {"median_ms": 1, "agrees": False},
            targets.EAGER: {"median_ms": 3, "agrees": True},
        }
        rows = targets.speedups(targets.Kind.BRANCHY, engines, gpu=True)
        self.assertEqual(
            [targets.describe(row) for row in rows],
            [
                "Braid over Braid on 1 stream: 1.50x (H100 target 1.4x: met)",
                "Braid on 4 streams over Braid on 1 stream: not measured (H100 target 1.4x)",
                "Braid over PyTorch eager: 1.50x (H100 target 2.0x: MISSED)",
                "Braid over PyTorch CUDA Graph: not measured",
            ],
        )
        rows = targets.speedups(targets.Kind.BRANCHY, engines, gpu=False)
        self.assertEqual({row["met"] for row in rows}, {None})

    def test_float16_is_held_to_torch_compile(self) -> None:
        engines = {
            targets.DEFAULT: {"median_ms": 20, "agrees": True},
            targets.COMPILED: {"median_ms": 19, "agrees": True},
        }
        rows = targets.speedups(targets.Kind.NARROWED, engines, gpu=True)
        expected = "Braid over torch.compile: 0.95x (H100 target 1.0x: MISSED)"
        self.assertEqual(targets.describe(rows[0]), expected)

    def test_a_gpu_gets_the_whole_networks_at_batch_1_and_32(self) -> None:
        chosen = [*workloads.narrowed_bert(gpu=True), *workloads.narrowed_resnet(gpu=True)]
        names = ("BERT (12 layers)", "ResNet-50")
        titles = [f"{name} at batch {batch} fp16" for name in names for batch in (1, 32)]
        self.assertEqual([workload.title for workload in chosen], titles)
        sizes = []

        def count(shape: Shape, _fan_in: int) -> Array:
            sizes.append(math.prod(shape))
            return np.zeros(shape[-1:], np.float32)

        onnx_layers.build(chosen[-1].network, count, [(32, 3, 224, 224)])
        # ResNet-50's parameters, less the scale that each of its 26,560 channels has folded in.
        self.assertEqual(sum(sizes), 25_557_032 - 26_560)
