"""Times many requests: on one device, and through a pipeline of two ranks."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tools.harness.arrays import Inputs
from tools.models import braid
from tools.models.bench import environments
from tools.models.bench.workloads import tokens
from tools.models.figure import Figure
from tools.models.wide import clicks
from tools.models.wide.catalog import MODELS
from tools.paths import ROOT

_CALLERS, _MERGED_CALLERS, _PIPELINE_CALLERS = 8, 32, 4
_PEER_SECONDS = 1.5
_PIPELINE = "--parallel", "pipeline", "--threads", "1", "--concurrency", str(_PIPELINE_CALLERS)
_TWO_RANKS = "--device", "cpu:0,cpu:1"


def _json(*command: object) -> Any:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise braid.BraidError(f"{command[0]} failed: {result.stderr.strip()}")
    return json.loads(result.stdout)


@dataclass(frozen=True)
class Request:
    title: str
    model: Path
    inputs: Path


@dataclass(frozen=True)
class Bench:
    command: Path
    urgent_tool: Path
    rounds: int
    folder: Path

    def request(self, title: str, model: Path, inputs: Inputs) -> Request:
        file = Path(tempfile.mkdtemp(dir=self.folder), "inputs.npz")
        np.savez(file, allow_pickle=False, **inputs)
        return Request(title, model, file)

    def usual(self, name: str) -> Request:
        model = MODELS[name]
        return self.request(model.title, model.file(), model.usual_request())

    def minilm(self, length: int) -> Request:
        return self.request(f"MiniLM at 1x{length}", MODELS["minilm"].file(), tokens(1, length))

    def run(self, verb: str, request: Request, *flags: object, via: Sequence[object] = ()) -> Any:
        files = request.model, "--inputs", request.inputs
        return _json(*via, self.command, verb, *files, "--json", *flags)

    def rate(self, request: Request, *flags: object, via: Sequence[object] = ()) -> float:
        return float(self.run("bench", request, *flags, via=via)["runs_per_second"])

    def race(self, text: str, ours: Callable[[], float], theirs: Callable[[], float]) -> float:
        """The two take turns. Returns the median of the rounds' ratios."""
        rates = [(ours(), theirs()) for _ in range(self.rounds)]
        ratios = [a / b for a, b in rates]
        a, b = (statistics.median(side) for side in zip(*rates, strict=True))
        print(f"{text}: {a:.1f} against {b:.1f} a second, lowest round {min(ratios):.2f}x")
        return statistics.median(ratios)


def _at_least(text: str, ratio: float, target: float) -> Figure:
    return Figure(ratio >= target, f"{text}: {ratio:.2f}x (target {target}x)")


def _against_peers(bench: Bench, request: Request) -> float:
    def best_peer() -> float:
        script = environments.python("peers"), "-m", "tools.models.serving.peers"
        arguments = request.model, request.inputs, _CALLERS, _PEER_SECONDS
        return float(max(_json(*script, peer, *arguments) for peer in ("ort", "openvino")))

    return bench.race(
        request.title, lambda: bench.rate(request, "--concurrency", _CALLERS), best_peer
    )


def _throughput(bench: Bench) -> Iterator[Figure]:
    requests = bench.usual("mobilenetv2"), bench.minilm(32), bench.usual("yolo")
    ratios = [_against_peers(bench, request) for request in requests]
    text = f"{_CALLERS} callers against the best peer ({', '.join(f'{r:.2f}x' for r in ratios)})"
    yield _at_least(text, statistics.geometric_mean(ratios), 1.4)


def _priority(bench: Bench) -> Iterator[Figure]:
    urgent, other = bench.minilm(16), bench.usual("resnet50")
    command = bench.urgent_tool, urgent.model, urgent.inputs, other.model, other.inputs
    rounds = [_json(*command) for _ in range(bench.rounds)]
    print(*map(json.dumps, rounds), sep="\n")
    ratio = statistics.median(r["urgent"]["p99_ms"] / r["alone"]["median_ms"] for r in rounds)
    text = f"the p99 of urgent {urgent.title} beside {other.title}, over its median alone"
    yield Figure(ratio <= 2, f"{text}: {ratio:.2f}x (target 2x at most)")


def _merging(bench: Bench) -> Iterator[Figure]:
    row = clicks.fixed(np.random.default_rng(1), 1)
    callers = "--concurrency", _MERGED_CALLERS
    dlrm = bench.request("one row to a DLRM", MODELS["dlrm-fixed"].file(), row)

    def gain(request: Request) -> float:
        return bench.race(
            f"{request.title}, merged",
            lambda: bench.rate(request, *callers, "--batch", _MERGED_CALLERS),
            lambda: bench.rate(request, *callers),
        )

    print(f"{bench.minilm(8).title}, merged against not: {gain(bench.minilm(8)):.2f}x")
    yield _at_least(f"{dlrm.title} from {_MERGED_CALLERS} callers, merged", gain(dlrm), 4)


def _pipeline_of(bench: Bench, request: Request) -> Iterator[Figure]:
    def alone() -> float:
        return bench.rate(request, "--threads", 1, "--concurrency", 1)

    runs = "--runs", max(40, round(4 * alone()))
    text = f"{request.title} in a pipeline"
    local = bench.race(text, lambda: bench.rate(request, *_PIPELINE, *_TWO_RANKS, *runs), alone)
    yield _at_least(text, local, 1.75)

    steps = bench.run("plan", request, "--parallel", "pipeline", *_TWO_RANKS)["steps"]
    sent = sum(read["bytes"] for step in steps if step["op"] == "Send" for read in step["reads"])
    # A stage takes half a run, and the link half a stage.
    megabits = round(8e-6 * sent * 4 * alone())
    link = ROOT / "tools/benchmarks/slow_link", megabits
    text += f", {sent} bytes over {megabits} Mbit/s"
    far = bench.race(text, lambda: bench.rate(request, *_PIPELINE, *runs, via=link), alone)
    yield _at_least(text, far, 1.6)


def _pipeline(bench: Bench) -> Iterator[Figure]:
    bert = environments.exported("bert", "google-bert/bert-base-uncased", "torchscript")
    yield from _pipeline_of(bench, bench.request("BERT-base", bert, tokens(1, 128)))
    yield from _pipeline_of(bench, bench.usual("resnet50"))


_PARTS = {
    "throughput": _throughput,
    "priority": _priority,
    "merging": _merging,
    "pipeline": _pipeline,
}


def _main() -> bool:
    parser = argparse.ArgumentParser(prog="tools/models/run serving", description=__doc__)
    add = parser.add_argument
    add("--only", choices=_PARTS, action="append", help="repeatable; default: all")
    add("--rounds", type=int, default=3, help="of each race; default: %(default)s")
    add("--braid", type=Path, help="the command; default: build it")
    add("--tool", type=Path, help="//tools/benchmarks:urgent; default: build it")
    arguments = parser.parse_args()
    command = arguments.braid or braid.build()
    tool = arguments.tool or braid.build("tools/benchmarks", "urgent")
    met = True
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(command.resolve(), tool.resolve(), arguments.rounds, Path(folder))
        for part in arguments.only or _PARTS:
            for figure in _PARTS[part](bench):
                print(figure, flush=True)
                met &= figure.met
    return met


if __name__ == "__main__":
    try:
        sys.exit(0 if _main() else 1)
    except braid.BraidError as error:
        sys.exit(str(error))
