"""Runs the GPU tests, most in a process each: a fault on a GPU fails all later calls in one."""

import os
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fnmatch import fnmatchcase

from .host import NO_GPU, Bundle, find_sanitizer
from .process import Deadline, Outcome
from .results import FAILED, PASSED, SKIPPED, Result

# The tests spend most of their time on the host, computing references.
_MOST_AT_ONCE = 8

# The transports' conformance suite, which this program runs on NCCL, and NCCL's own tests.
_NCCL = ("Ranks/Transport", "Transport", "Nccl")

# Braid's own kernels. For races, those whose threads share memory.
_SANITIZED = {
    "memcheck": (
        "CompiledOnly*",
        "KernelTest.*",
        "Conformance.CopyBetweenAnyStrides*",
        "Conformance.Gather*",
        "Conformance.PoolingWithAnyWindow*",
        "MatMulTest.PointerArraysAreScratch",
        "FusionTest.BroadcastsOnAnyLayout*",
    ),
    "racecheck": (
        "KernelTest.*ByTeamsOfEverySize*",
        "KernelTest.FewLongReductions*",
        "CompiledOnlyAttentionTest.*",
    ),
}


def parse_listing(listing: str) -> list[str]:
    """The names in the output of --gtest_list_tests."""
    names, suite = [], ""
    for line in listing.splitlines():
        word = line.partition("#")[0].strip()
        if line.startswith(" ") and word:
            names.append(suite + word)
        elif word.endswith("."):
            suite = word
    return names


def judge(name: str, outcome: Outcome) -> Result:
    if outcome.status == 0 and f"[       OK ] {name}" in outcome.out:
        return Result(name, PASSED)
    if outcome.status == 0 and f"[  SKIPPED ] {name}" in outcome.out:
        reason = re.search(r": Skipped\n(.*)", outcome.out)
        return Result(name, SKIPPED, reason[1] if reason else "")
    return outcome.failure(name)


def judge_several(names: Sequence[str], outcome: Outcome) -> list[Result]:
    """The tests that one process began. Its end is the last one's, unless a test failed."""
    logs = {log.partition("\n")[0]: log for log in outcome.out.split("[ RUN      ] ")[1:]}
    begun = [name for name in logs if name in names]
    if not begun:
        return [outcome.failure(name) for name in names]
    results = [judge(name, Outcome(0, logs[name])) for name in begun]
    if outcome.status != 1 or all(result.status != FAILED for result in results):
        results[-1] = judge(begun[-1], replace(outcome, out=logs[begun[-1]]))
    return results


def _run_all(
    bundle: Bundle, deadline: Deadline, tests: Sequence[tuple[str, Sequence[str]]]
) -> list[Result]:
    """Each test is its name, and the command that it runs under."""

    def run_one(test: tuple[str, Sequence[str]]) -> Result:
        name, wrapper = test
        start = time.monotonic()
        flags = (f"--gtest_filter={name}", "--gtest_color=no")
        result = judge(name, bundle.run(deadline, *wrapper, bundle.program("gpu_test"), *flags))
        return replace(result, data={"seconds": round(time.monotonic() - start, 2)})

    with ThreadPoolExecutor(min(_MOST_AT_ONCE, len(os.sched_getaffinity(0)))) as pool:
        return list(pool.map(run_one, tests))


def _list(bundle: Bundle, deadline: Deadline) -> Outcome:
    return bundle.run(deadline, bundle.program("gpu_test"), "--gtest_list_tests")


def _run_chosen(bundle: Bundle, deadline: Deadline, chosen: Callable[[str], bool]) -> list[Result]:
    listing = _list(bundle, deadline)
    if listing.status != 0:
        return [listing.failure("listing the tests")]
    return _run_all(bundle, deadline, [(n, ()) for n in parse_listing(listing.out) if chosen(n)])


def compiled_only(bundle: Bundle, deadline: Deadline, _gpu: bool) -> list[Result]:
    return _run_chosen(bundle, deadline, lambda name: name.startswith("CompiledOnly"))


def conformance(bundle: Bundle, deadline: Deadline, _gpu: bool) -> list[Result]:
    return _run_chosen(bundle, deadline, lambda name: name.startswith("Conformance."))


def others(bundle: Bundle, deadline: Deadline, _gpu: bool) -> list[Result]:
    elsewhere = ("CompiledOnly", "Conformance.", *_NCCL)
    # A suite that serves every back end also has instances for the CPU.
    return _run_chosen(
        bundle, deadline, lambda name: not name.startswith(elsewhere) and not name.endswith("/cpu")
    )


def nccl(bundle: Bundle, deadline: Deadline, _gpu: bool) -> list[Result]:
    """In one process until it dies: each test takes every GPU, and NCCL is slow to load."""
    listing = _list(bundle, deadline)
    if listing.status != 0:
        return [listing.failure("listing the tests")]
    left = [name for name in parse_listing(listing.out) if name.startswith(_NCCL)]
    results: list[Result] = []
    while left:
        flags = (f"--gtest_filter={':'.join(left)}", "--gtest_color=no")
        results += judge_several(left, bundle.run(deadline, bundle.program("gpu_test"), *flags))
        judged = {result.name for result in results}
        left = [name for name in left if name not in judged]
    return results or [Result("NCCL", SKIPPED, "the toolkit of this build lacked nccl.h")]


def sanitized(bundle: Bundle, deadline: Deadline, gpu: bool) -> list[Result]:
    listing = _list(bundle, deadline)
    if listing.status != 0:
        return [listing.failure("listing the tests")]
    names = parse_listing(listing.out)
    chosen = []
    for tool, patterns in _SANITIZED.items():
        for pattern in patterns:
            matches = [name for name in names if fnmatchcase(name, pattern)]
            if not matches:
                return [Result(pattern, FAILED, "no test has such a name")]
            chosen += [(tool, name) for name in matches]

    sanitizer = find_sanitizer()
    if not gpu or sanitizer is None:
        why = "found no compute-sanitizer" if gpu else NO_GPU
        return [Result(f"{tool} {name}", SKIPPED, why) for tool, name in chosen]
    # The tests make calls fail on purpose, and check those that should not.
    flags = ("--error-exitcode", "86", "--report-api-errors", "no", "--print-limit", "5")
    tests = [(name, (sanitizer, "--tool", tool, *flags)) for tool, name in chosen]
    results = []
    for (tool, name), result in zip(chosen, _run_all(bundle, deadline, tests), strict=True):
        if "Device not supported" in result.detail:
            result = Result(name, SKIPPED, "compute-sanitizer does not support this device")
        results.append(replace(result, name=f"{tool} {name}"))
    return results
