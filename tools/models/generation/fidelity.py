"""Holds the generator's results to ONNX Runtime's, and to its own in another company."""

import json
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime

from tools.harness.arrays import Array
from tools.models.braid import BraidError
from tools.models.figure import Figure

_PROMPT, _TOKENS, _HEAD = (464, 2068, 7586), 64, 64
_MOST_MOVED, _MOST_PERPLEXITY, _MOST_GROWTH = 1e-5, 0.01, 1.02


def output(*command: object, given: str = "") -> str:
    line = [str(word) for word in command]
    result = subprocess.run(line, input=given, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise BraidError(f"{' '.join(line)}: {result.stderr.strip()}")
    return result.stdout


def _conversation(file: Path) -> Callable[[list[int]], Array]:
    """The result takes further tokens, and gives their logits."""
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_outputs()]
    cache = {
        each.name: np.zeros((1, each.shape[1], 0, _HEAD), np.float32)
        for each in session.get_inputs()
        if each.name.startswith("past_key_values")
    }

    def extend(ids: list[int]) -> Array:
        past = next(iter(cache.values())).shape[2]
        offered = cache | {
            "input_ids": np.array([ids]),
            "attention_mask": np.ones((1, past + len(ids)), np.int64),
            "position_ids": np.arange(past, past + len(ids))[np.newaxis],
            "use_cache_branch": np.array([past > 0]),
        }
        inputs = {each.name: offered[each.name] for each in session.get_inputs()}
        outputs = dict(zip(names, session.run(names, inputs), strict=True))
        cache.update({name: outputs[name.replace("past_key_values", "present")] for name in cache})
        return np.asarray(outputs["logits"][0])

    return extend


def greedy(title: str, file: Path, braid: Path) -> Figure:
    extend, expected = _conversation(file), list[int]()
    while len(expected) < _TOKENS:
        expected.append(int(extend(expected[-1:] or list(_PROMPT))[-1].argmax()))
    flags = "--ids", ",".join(map(str, _PROMPT)), "--tokens", _TOKENS, "--device", "cpu", "--json"
    ids = json.loads(output(braid, "generate", file, *flags))["ids"]
    same = sum(np.cumprod(np.equal(ids, expected)))
    return Figure(ids == expected, f"{title}: {same} of {_TOKENS} greedy tokens are ONNX Runtime's")


def mingling(title: str, file: Path, tool: Path) -> Figure:
    moved = float(output(tool, "mingling", file))
    return Figure(
        moved <= _MOST_MOVED, f"{title}: 15 others move a logit by {moved:.1e} of the range"
    )


def perplexity(file: Path, ids: list[int], tool: Path) -> Figure:
    logits = _conversation(file)(ids)[:-1].astype(np.float64)
    losses = np.logaddexp.reduce(logits, -1) - logits[np.arange(len(logits)), ids[1:]]
    theirs = float(np.exp(losses.mean()))
    ours = float(output(tool, "perplexity", file, given=" ".join(map(str, ids))))
    text = f"perplexity over {len(ids)} tokens: {ours:.2f}, and {theirs:.2f} in ONNX Runtime"
    return Figure(abs(ours / theirs - 1) <= _MOST_PERPLEXITY, text)


def soak(file: Path, tool: Path) -> Figure:
    sizes = [int(line) / 2**20 for line in output(tool, "soak", file).split()]
    text = f"resident MiB after each 1,000 requests: {', '.join(f'{size:.0f}' for size in sizes)}"
    return Figure(max(sizes[1:]) <= _MOST_GROWTH * sizes[1], text)
