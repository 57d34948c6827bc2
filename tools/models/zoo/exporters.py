"""Exports a PyTorch computation to ONNX, with named dynamic axes."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

Tensors = dict[str, Any]
Axes = dict[int, str]


@dataclass(frozen=True)
class Network:
    """An exporter takes an extent of 0 or 1 for a constant, so examples have none on `axes`."""

    weights: Any  # The module that `compute` calls.
    compute: Callable[[Tensors], Sequence[Any]]
    inputs: dict[str, tuple[Any, Axes]]  # An example of each.
    outputs: dict[str, Axes]


class _Module(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.model = network.weights
        self.compute = network.compute
        self.names = list(network.inputs)

    def forward(self, inputs: list[Any]) -> tuple[Any, ...]:
        return tuple(self.compute(dict(zip(self.names, inputs, strict=True))))


def export(network: Network, exporter: str, path: Path) -> None:
    """Each exporter keeps its defaults: its opset, its optimizer and where it puts weights."""
    axes = {name: axes for name, (_, axes) in network.inputs.items()}
    options: dict[str, object]
    if exporter == "dynamo":
        options = {"dynamo": True, "dynamic_shapes": (list(axes.values()),), "verbose": False}
    else:
        options = {"dynamo": False, "dynamic_axes": axes | network.outputs}
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _Module(network).eval(),
            ([example for example, _ in network.inputs.values()],),
            path,
            input_names=list(network.inputs),
            output_names=list(network.outputs),
            **options,
        )
