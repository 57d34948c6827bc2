"""Runs ONNX's backend tests on the CPU and on the host model of CUDA, and holds inference to them
with dimensions hidden. A lost pass is a failure."""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.dev import cuda_targets
from tools.models import braid, cuda_model
from tools.onnx_tests import known_failures, selection, verdicts
from tools.paths import BAZEL, ROOT

_KNOWN = Path(__file__).with_name("known_failures.txt")
_BATCH = 100
# The stage that is no back end, so its failures never join the known ones.
_INFERENCE = "inference"


def _run(stage: str, command: Sequence[str], sets: Mapping[str, list[Path]]) -> verdicts.Verdicts:
    alike: dict[tuple[str, tuple[str, ...]], list[Path]] = {}
    for name, folders in sets.items():
        for folder in folders:
            flags = selection.tolerance_flags(folder) if stage != _INFERENCE else ()
            alike.setdefault((name, flags), []).append(folder)
    batches = [
        ([*command, *flags], folders[start : start + _BATCH])
        for (_, flags), folders in alike.items()
        for start in range(0, len(folders), _BATCH)
    ]
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 4)) as pool:
        results = pool.map(lambda batch: verdicts.check(*batch), batches)
        return {
            f"{batch[0].parent.name}/{name}": reason
            for (_, batch), result in zip(batches, results, strict=True)
            for name, reason in result.items()
        }


def _build_inference_check() -> Path:
    target = "//tests/inference:check_inference"
    if subprocess.run([BAZEL, "build", target], check=False).returncode != 0:
        raise braid.BraidError(f"{target} does not build")
    return ROOT / "bazel-bin" / "tests" / "inference" / "check_inference"


def _commands(options: argparse.Namespace) -> dict[str, list[str]]:
    commands = {"cpu": [str(options.braid or braid.build()), "check", "--device", "cpu"]}
    on_model = options.cuda_model if options.braid or options.cuda_model else cuda_model.build()
    if on_model is not None:
        commands["cuda-model"] = [str(on_model), "check", "--device", "cuda:0", "--no-fallback"]
    elif not options.braid:
        print(f"The CUDA model is skipped: {cuda_targets.NO_CUDA}")
    if options.inference or not options.braid:
        commands[_INFERENCE] = [str(options.inference or _build_inference_check())]
    return commands


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/onnx_tests/run", description=__doc__)
    parser.add_argument("--braid", type=Path, help="use this command, and build nothing")
    parser.add_argument("--cuda-model", type=Path, help="use this braid_on_cuda_model")
    parser.add_argument("--inference", type=Path, help="use this check_inference")
    parser.add_argument("--update", action="store_true", help="rewrite the known failures")
    parser.add_argument("--only", default="", help="run the tests whose names match this regex")
    parser.add_argument("--node-tests", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()

    selected = selection.select(options.node_tests)
    sets = {name: chosen.folders for name, chosen in selected.items()}
    if len(sets["node"]) != selection.NODE_TESTS:
        sys.exit(f"selected {len(sets['node'])} node tests, not {selection.NODE_TESTS}")
    sets = {name: [f for f in sets[name] if re.search(options.only, f.name)] for name in sets}
    if not any(sets.values()):
        sys.exit(f"no test matches {options.only!r}")
    try:
        results = {device: _run(device, line, sets) for device, line in _commands(options).items()}
    except (braid.BraidError, OSError) as error:
        sys.exit(str(error))
    known = known_failures.parse(_KNOWN.read_text())
    if options.update:
        runs = [result for device, result in results.items() if device != _INFERENCE]
        known = known_failures.updated(known, runs)
        _KNOWN.write_text(known_failures.to_text(known))

    tally = verdicts.Tally()
    failing = {name for result in results.values() for name, reason in result.items() if reason}
    for device, result in results.items():
        # A test is fixed only once it passes in every stage.
        excused = {name for name in known if result.get(name) or name not in failing}
        tally.add(device, result, excused)
    print(*tally.lines, sep="\n")
    for device, result in results.items():
        for name, folders in sets.items():
            passed = sum(result[f"{name}/{folder.name}"] is None for folder in folders)
            left_out = 0 if options.only else selected[name].left_out.total()
            print(f"{device:<10} {name:<17} {passed} of {len(folders) + left_out}")
    for name, chosen in selected.items():
        if chosen.left_out and not options.only:
            reasons = ", ".join(f"{why} ({count})" for why, count in chosen.left_out.most_common())
            print(f"Left out of {name}: {reasons}")
    print(f"{tally.known} known failures")
    print(f"{tally.passed} passed, {tally.failed} failed")
    sys.exit(1 if tally.failed else 0)


if __name__ == "__main__":
    main()
