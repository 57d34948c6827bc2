"""Races Braid's generator against llama.cpp and onnxruntime-genai, each in turn."""

import json
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tools.models.figure import Figure
from tools.models.generation import llama_cpp
from tools.models.generation.fidelity import output
from tools.models.generation.llamas import Llama

_THREADS = 2
_BRAID, _HALVES, _LLAMA, _GENAI = "Braid", "Braid, fp16 KV cache", "llama.cpp", "onnxruntime-genai"
_PROMPT, _DECODING, _PEAK = "prompt_tokens_per_second", "tokens_per_second", "peak"

Rates = dict[str, float]


@dataclass(frozen=True)
class Race:
    model: Llama
    file: Callable[[], Path]  # The ONNX one, beside its genai_config.json.
    prompt: int
    tokens: int
    conversations: int
    targets: Rates  # Over the faster peer.

    def __str__(self) -> str:
        return f"{self.model.name}, {self.conversations} x {self.prompt} tokens"


def _braid(race: Race, binary: Path, kv_type: str) -> Rates:
    sizes = "--prompt", race.prompt, "--tokens", race.tokens, "--concurrency", race.conversations
    flags = "--device", "cpu", "--threads", _THREADS, "--runs", 1, "--kv-type", kv_type, "--json"
    report = json.loads(output(binary, "bench", race.file(), "--generate", *sizes, *flags))
    return {_PROMPT: report[_PROMPT], _DECODING: report[_DECODING], _PEAK: report["peak_rss_bytes"]}


def _llama_cpp(race: Race) -> Rates:
    context = race.conversations * (race.prompt + race.tokens + 256)
    sizes = "-npp", race.prompt, "-ntg", race.tokens, "-npl", race.conversations, "-c", context
    flags = "-t", _THREADS, "-tb", _THREADS, "--output-format", "jsonl"
    printed = output(llama_cpp.batched_bench(), "-m", race.model.gguf_file(), *sizes, *flags)
    report = json.loads(next(line for line in printed.splitlines() if line.startswith("{")))
    return {_PROMPT: report["speed_pp"], _DECODING: report["speed_tg"]}


def _genai(race: Race) -> Rates:
    sizes = race.prompt, race.tokens, race.conversations, _THREADS
    module = "tools.models.generation.genai"
    return dict(json.loads(output(sys.executable, "-m", module, race.file().parent, *sizes)))


def _bytes_read(race: Race, element_bytes: int) -> float:
    """In a step: the weights, and the KV cache at its mean length."""
    tokens = race.conversations * (race.prompt + race.tokens / 2)
    weights = race.file().with_name("model.onnx.data").stat().st_size
    return weights + tokens * race.model.kv_elements() * element_bytes


def run(race: Race, binary: Path, rounds: int, bandwidth: float) -> Iterator[Figure]:
    # In this order: Braid reads a file that has just been written at once, into twice the memory.
    race.file()
    race.model.gguf_file()
    engines: dict[str, Callable[[], Rates]] = {
        _BRAID: lambda: _braid(race, binary, "fp32"),
        _LLAMA: lambda: _llama_cpp(race),
        _GENAI: lambda: _genai(race),
    }
    if (
        race.conversations * race.prompt * race.model.kv_elements()
        > race.model.vocabulary * race.model.width / 4
    ):
        engines[_HALVES] = lambda: _braid(race, binary, "fp16")
    results: dict[str, list[Rates]] = {name: [] for name in engines}
    for turn in range(rounds):
        for name in reversed(engines) if turn % 2 else engines:
            results[name].append(engines[name]())

    def median(name: str, key: str) -> float:
        return statistics.median(rates[key] for rates in results[name])

    def leads(name: str, key: str) -> list[float]:
        turns = zip(results[name], results[_LLAMA], results[_GENAI], strict=True)
        return [ours[key] / max(llama[key], genai[key]) for ours, llama, genai in turns]

    print(f"{race}: tokens a second of prompts and of decoding")
    for name in engines:
        line = f"  {name:22}{median(name, _PROMPT):8.1f}{median(name, _DECODING):8.1f}"
        if name in (_BRAID, _HALVES):
            read = _bytes_read(race, 4 if name == _BRAID else 2) * median(name, _DECODING)
            line += f"  {statistics.median(leads(name, _DECODING)):.2f}x in decoding,"
            line += f" at {read / race.conversations / bandwidth:.0%} of the memory's bandwidth"
        print(line)
    for key, target in race.targets.items():
        lead, lowest = statistics.median(leads(_BRAID, key)), min(leads(_BRAID, key))
        yield Figure(
            lead >= target, f"{race}, {key}: {lead:.2f}x, lowest {lowest:.2f}x (target {target}x)"
        )
    ours, theirs = median(_BRAID, _PEAK) / 2**20, median(_GENAI, _PEAK) / 2**20
    yield Figure(
        ours <= theirs, f"{race}, peak memory: {ours:.0f} MiB, and {theirs:.0f} in {_GENAI}"
    )


def targets(prompt: float = 0, decoding: float = 0) -> Rates:
    return {key: least for key, least in ((_PROMPT, prompt), (_DECODING, decoding)) if least}
