"""Makes a network with seeded weights behave like a trained one."""

from collections.abc import Callable
from typing import Any

import torch


def fit_statistics(model: Any, run: Callable[[], object]) -> None:
    """Gives batch normalization the statistics of `run`, so that activations stay near 1."""
    model.eval()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            # Without momentum, one pass in training mode sets the statistics.
            module.momentum = None
            module.reset_running_stats()
            # A bias keeps activations nearer their linear parts. Without, random layers amplify
            # each other's rounding errors.
            torch.nn.init.ones_(module.bias)
            module.train()
    with torch.no_grad():
        run()
    model.eval()
