"""Checks and times the generator. docs/internals/contributing.md says what each part does."""

import argparse
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from tools.models import braid
from tools.models.bench import environments
from tools.models.figure import Figure, attempt
from tools.models.generation import fidelity, speed
from tools.models.generation.llamas import BILLION, SMOLLM2

_PARTS = "greedy", "mingling", "perplexity", "soak", "smollm2", "billion"
_REPOSITORIES = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"


def _quantized(name: str) -> Path:
    return environments.printed_path("quantizers", "tools.models.generation.files", name)


def _float_files() -> Iterator[tuple[str, Path]]:
    for repository in _REPOSITORIES:
        for exporter in "torchscript", "dynamo":
            file = environments.exported("causal_decoder", repository, exporter)
            yield f"{Path(repository).name} from {exporter}", file
    yield "SmolLM2 from onnxruntime-genai", _quantized("smollm2-genai-fp32")


def _races(part: str) -> list[speed.Race]:
    if part == "billion":
        large = partial(speed.Race, BILLION, BILLION.onnx_file)
        return [
            large(128, 32, 1, speed.targets(decoding=1)),
            large(32, 16, 16, speed.targets(decoding=1.5)),
        ]
    file = _quantized("smollm2-genai-int4")
    small = partial(speed.Race, SMOLLM2, lambda: file)
    return [
        small(128, 64, 1, speed.targets(prompt=1.5, decoding=1.3)),
        small(2048, 64, 1, speed.targets(prompt=1.5, decoding=2)),
        small(128, 64, 16, speed.targets(decoding=2)),
    ]


def _measure(part: str, command: Path, tool: Path, rounds: int) -> Iterator[Figure]:
    if part == "greedy":
        yield from (attempt(partial(fidelity.greedy, *each, command)) for each in _float_files())
    elif part == "mingling":
        files = [each for each in _float_files() if "dynamo" in each[0]]
        yield from (attempt(partial(fidelity.mingling, *each, tool)) for each in files)
    elif part == "perplexity":
        ids = np.load(_quantized("text"))["input_ids"].ravel().tolist()
        yield fidelity.perplexity(_quantized("smollm2-genai-int4"), ids, tool)
    elif part == "soak":
        yield fidelity.soak(_quantized("smollm2-genai-int4"), tool)
    else:
        bandwidth = float(fidelity.output(tool, "bandwidth"))
        print(f"Two threads read memory at {bandwidth / 1e9:.1f} GB/s")
        for race in _races(part):
            yield from speed.run(race, command, rounds, bandwidth)


def _main() -> bool:
    parser = argparse.ArgumentParser(prog="tools/models/run generation", description=__doc__)
    add = parser.add_argument
    add("--only", choices=_PARTS, action="append", help="repeatable; default: all")
    add("--rounds", type=int, default=5, help="of each race; default: %(default)s")
    add("--braid", type=Path, help="the command; default: build it")
    add("--tool", type=Path, help="//tools/benchmarks:generation; default: build it")
    arguments = parser.parse_args()
    command = arguments.braid or braid.build()
    tool = arguments.tool or braid.build("tools/benchmarks", "generation")
    met = True
    for part in arguments.only or _PARTS:
        for figure in _measure(part, command, tool, arguments.rounds):
            print(figure)
            met &= figure.met
    return met


if __name__ == "__main__":
    try:
        sys.exit(0 if _main() else 1)
    except braid.BraidError as error:
        sys.exit(str(error))
