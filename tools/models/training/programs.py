"""Exports models with their loss, and runs the programs that train them."""

import subprocess
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch

from tools.models.braid import BraidError
from tools.paths import ROOT

MPIEXEC = ROOT / "tools" / "mpiexec"
_TIMEOUT_SECONDS = 600


def export(model: torch.nn.Module, inputs: dict[str, torch.Tensor], path: Path) -> None:
    """Without folding, each parameter is an initializer of the same name."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model,
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=["loss"],
            dynamic_axes={name: {0: "batch"} for name in inputs},
            opset_version=17,
            do_constant_folding=False,
            dynamo=False,
        )


def output_of(command: Sequence[object]) -> str:
    line = list(map(str, command))
    try:
        result = subprocess.run(
            line, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS, check=False
        )
    except subprocess.TimeoutExpired as error:
        raise BraidError(str(error)) from error
    if result.returncode != 0:
        raise BraidError(f"{' '.join(line)} failed: {(result.stdout + result.stderr).strip()}")
    return result.stdout
