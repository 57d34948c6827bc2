"""PyTorch in inference mode. It tries several forms of the model, and keeps the fastest."""

import copy
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from tools.harness.arrays import Array, Inputs
from tools.models.bench.job import Job
from tools.models.bench.workers import onnx_to_torch
from tools.models.bench.workers.tasks import Engine, median_ms

VERSION = torch.__version__
_TRIALS, _TRIAL_SECONDS = 3, 0.05

Tensors = dict[str, Any]
Compute = Callable[[Tensors], Sequence[Any]]


class _PackedLinear(torch.nn.Module):  # type: ignore[misc]
    """oneDNN's matmul on weights that are packed once, as torch.compile would have it."""

    def __init__(self, weight: Any, bias: Any, rows: int) -> None:
        super().__init__()
        # A trace takes an opaque tensor as a buffer, but not as a constant.
        packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), rows)
        self.register_buffer("packed", packed)
        self.bias = bias

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, "none", [], "")


def _packed(model: Any, rows: int) -> Any:
    """A copy that shares the other parameters."""
    model = copy.deepcopy(model, {id(parameter): parameter for parameter in model.parameters()})
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            transposed = type(child).__name__ == "Conv1D"  # GPT-2's name for its Linear.
            if transposed or isinstance(child, torch.nn.Linear):
                weight = child.weight.T if transposed else child.weight
                # The tracer cannot record the operator, but takes a script that calls it.
                setattr(parent, name, torch.jit.script(_PackedLinear(weight, child.bias, rows)))
    return model


def _pretrained(job: Job) -> tuple[Any, list[str]]:
    """The model, with SDPA for attention, and the names of its outputs."""
    from tools.models.zoo import networks  # Slow, and only some models need it.

    if job.network == "minilm":  # A BERT whose published export has no pooler.
        model = networks.bert(job.repository).weights
        model.pooler = None
        return model.requires_grad_(False), ["last_hidden_state"]
    network = getattr(networks, job.network)(job.repository)
    return network.weights.requires_grad_(False), list(network.outputs)


class _Module(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, compute: Compute, names: list[str], weights: Any) -> None:
        super().__init__()
        self.compute, self.names, self.weights = compute, names, weights

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        return tuple(self.compute(dict(zip(self.names, inputs, strict=True))))


def _frozen(
    compute: Compute, inputs: Tensors, finish: Callable[[Any], Any], weights: Any = None
) -> Compute:
    with warnings.catch_warnings(action="ignore"):
        module = _Module(compute, list(inputs), weights).eval()
        script = finish(torch.jit.trace(module, tuple(inputs.values()), check_trace=False))
    return lambda tensors: script(*tensors.values())


def _fastest(runs: dict[str, Callable[[], object]]) -> str:
    """By each one's best trial, since TorchScript spends its first runs on optimizing."""
    best = dict.fromkeys(runs, float("inf"))
    for _ in range(_TRIALS):
        for name, run in runs.items():
            best[name] = min(best[name], median_ms(run, _TRIAL_SECONDS, 1))
    return min(best, key=best.__getitem__)


def _tensors(inputs: Inputs) -> Tensors:
    return {name: torch.from_numpy(value) for name, value in inputs.items()}


class _Torch(Engine):
    def _forms(self, inputs: Tensors) -> dict[str, Compute]:
        if not self.job.network:
            eager = onnx_to_torch.translate(self.job.model)
            return {
                "eager": eager,
                "frozen": _frozen(eager, inputs, torch.jit.freeze),
                "frozen, oneDNN": _frozen(eager, inputs, torch.jit.optimize_for_inference),
            }
        model, outputs = _pretrained(self.job)

        def compute(module: Any, tensors: Tensors) -> list[Any]:
            result = module(**tensors)
            return [result[name] for name in outputs]

        hidden = model(**inputs, output_hidden_states=True).hidden_states[0]
        packed = _packed(model, hidden.shape[0] * hidden.shape[1])
        return {
            "eager": partial(compute, model),
            "frozen, oneDNN": _frozen(partial(compute, packed), inputs, torch.jit.freeze, packed),
        }

    def run(self, inputs: Inputs) -> list[Array]:
        self._inputs = _tensors(inputs)
        self.run_bound()
        return self.bound_outputs()

    def bind(self, inputs: Inputs) -> None:
        tensors = _tensors(inputs)
        forms = self._forms(tensors)
        with torch.inference_mode():
            self.setting = _fastest({name: partial(form, tensors) for name, form in forms.items()})
        self._compute = forms[self.setting]
        self.run(inputs)

    def run_bound(self) -> None:
        with torch.inference_mode():
            self._results = self._compute(self._inputs)

    def bound_outputs(self) -> list[Array]:
        return [result.numpy() for result in self._results]


class _TorchDecoder(Engine):
    """The cache stays in the library's own class."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        model, _ = _pretrained(job)
        forms = {"eager": model, "eager, oneDNN": _packed(model, 1)}
        token = torch.zeros(1, 1, dtype=torch.int64)
        with torch.inference_mode():
            self.setting = _fastest({name: partial(form, token) for name, form in forms.items()})
        self._model, self._past = forms[self.setting], None

    def run(self, inputs: Inputs) -> list[Array]:
        with torch.inference_mode():
            result = self._model(**_tensors(inputs), past_key_values=self._past, use_cache=True)
        self._past = result.past_key_values
        return [result.logits.numpy()]

    def step(self, tokens: Inputs) -> Array:
        return self.run(tokens)[0]


def load(job: Job) -> Engine:
    torch.set_num_threads(job.threads)
    torch.set_grad_enabled(False)
    return _TorchDecoder(job) if job.kind == "decode" else _Torch(job)
