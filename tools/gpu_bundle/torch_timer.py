"""Times PyTorch as the timer does Braid: on the device's tensors, until the outputs can be read."""

import statistics
from collections.abc import Callable, Iterator, Sequence

import torch

from ..harness.arrays import Array
from ..harness.layers import Forward, Value, Weights
from ..harness.timing import run_times_ms
from ..harness.torch_layers import StaticLayers, TorchLayers
from .targets import COMPILED, EAGER, GRAPH, Kind
from .workloads import Timed, Workload

_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
_WARM_UP_MS = 50

Step = Callable[[], list[Value]]


def can_use(device: str) -> bool:
    return device == "cpu" or bool(torch.cuda.is_available())


def _set_precision(precision: str) -> None:
    # By default PyTorch takes TF32 in convolutions, and may accumulate 16-bit matmuls in 16 bits.
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    torch.backends.cudnn.allow_tf32 = precision == "tf32"
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    torch.backends.cudnn.benchmark = True


def _time(step: Step, wait: Callable[[], None], ms: float) -> Timed:
    outputs: list[Value] = []

    def run() -> None:
        nonlocal outputs
        outputs = step()
        wait()

    # The first run loads libraries and tunes convolutions, and would use up the warm-up.
    run()
    run_times_ms(run, _WARM_UP_MS / 1000)
    run_ms = run_times_ms(run, ms / 1000)
    figures = {"runs": len(run_ms), "median_ms": statistics.median(run_ms)}
    return Timed(figures, [output.float().cpu().numpy() for output in outputs])


def _captured(step: Step) -> Step:
    # Libraries must have run on a side stream before a capture.
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = step()

    def replay() -> list[Value]:
        graph.replay()
        return outputs

    return replay


def _compiled(forward: Forward, given: Sequence[Value]) -> Step:
    torch.compiler.reset()
    compiled = torch.compile(forward, mode="reduce-overhead", fullgraph=True, dynamic=False)

    def step() -> list[Value]:
        torch.compiler.cudagraph_mark_step_begin()
        return list(compiled(given))

    # It compiles, warms up and captures in a run each.
    for _ in range(3):
        step()
    return step


def measure(
    workload: Workload, weights: Weights, inputs: Sequence[Array], device: str, ms: float
) -> Iterator[tuple[str, Timed]]:
    _set_precision(workload.precision)
    narrowed = workload.kind is Kind.NARROWED
    floats = _TYPES.get(workload.precision, torch.float32)
    layers = (StaticLayers if narrowed else TorchLayers)(device, floats)
    forward = workload.network(layers, weights)
    given = [layers.constant(value) for value in inputs]

    def step() -> list[Value]:
        return forward(given)

    # Lighter than torch.cuda.synchronize, which counts in a run of some microseconds.
    wait = (lambda: None) if device == "cpu" else torch.cuda.current_stream().synchronize
    with torch.inference_mode():
        eager = _time(step, wait, ms)
    yield EAGER, eager
    if narrowed:
        with torch.no_grad():
            compiled = _time(_compiled(forward, given), wait, ms)
        yield COMPILED, compiled
    elif device != "cpu":
        with torch.no_grad():
            replayed = _time(_captured(step), wait, ms)
        yield GRAPH, replayed
