"""What a worker is asked to do. Every engine's environment imports this, so it needs no package.

A worker gets its job as JSON in its one argument, and answers on standard output, a JSON object a
line, each with its `peak_bytes` so far. Once loaded, it gives `start_ms`, which covers loading and
any first run, and `idle_bytes`, which it held before that. A peer that cannot run the model gives
its `refusal` instead, and ends. Otherwise it obeys a `command` a line:

    turn     works for about `seconds`, or does the turn's share, and gives its figure in `ms`
    serve    runs each of `requests` once, which are as `inputs` below, and gives their mean `ms`
    restart  starts again on the loaded model, with the inputs and prompt of another `job`
    load     drops the model for that of another `job`, and answers as at the start (peers)
    save     writes the latest outputs to `folder` as 0.npy, 1.npy, ..., and gives their `count`
    steps    gives the `count` of the steps that a run takes (Braid and ONNX Runtime)
    flops    gives the `count` of the latest run's FLOPs (the reference)
"""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Job:
    model: str
    inputs: dict[str, str]  # The .npy file of each.
    # repeat: runs once at the start. A turn's figure is the median of its runs after a warm-up,
    #   or the warm-up itself if that alone outlasts the turn.
    # requests: runs nothing until it is told to serve.
    # decode: starts with `prompt` of the input_ids in one run, and the rest one by one. A turn
    #   generates a token to warm up and `tokens_per_turn` more. Its figure is their mean.
    #   Its output is the logits that followed the prompt and each of the rest.
    kind: Literal["repeat", "requests", "decode"] = "repeat"
    prompt: int = 0
    tokens_per_turn: int = 0
    capacity: int = 0  # The most tokens that the cache will hold.
    caches: dict[str, list[int]] = field(default_factory=dict)  # The shape of each, while empty.
    has_positions: bool = True  # Whether a decoder takes position_ids.

    threads: int = 1
    avx2: bool = False
    precision: str = "fp32"  # For Braid and OpenVINO.
    # For ONNX Runtime.
    mode: Literal["sequential", "parallel", "reference"] = "sequential"
    exact_sums: bool = False  # Avoids the int8 kernels that saturate without VNNI.
    shares_cache: bool = False  # The model can extend a cache in place (GroupQueryAttention).
    # For OpenVINO: the file's accuracy_level lets it round activations to int8.
    rounds_activations: bool = False
    # For PyTorch: a function of zoo/networks.py and its weights. Without, it translates the model.
    network: str = ""
    repository: str = ""
    # For Braid.
    streams: int = 0
    tuning_file: str = ""
