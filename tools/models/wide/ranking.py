"""A DLRM with seeded weights. TorchScript writes each EmbeddingBag as a Loop over Slices."""

import itertools
from typing import Any

import numpy as np
import torch

from tools.harness.arrays import Inputs
from tools.models.wide import clicks
from tools.models.zoo.exporters import Network, Tensors

_WIDTH, _BATCH = 32, 128


def _mlp(*widths: int) -> Any:
    layers = [(torch.nn.Linear(*pair), torch.nn.ReLU()) for pair in itertools.pairwise(widths)]
    return torch.nn.Sequential(*itertools.chain(*layers))[:-1]


def _dlrm(example: Inputs) -> Network:
    tables = [torch.nn.EmbeddingBag(clicks.ROWS, _WIDTH, mode="sum") for _ in range(clicks.TABLES)]
    bottom = _mlp(clicks.DENSE, 256, 64, _WIDTH)
    top = _mlp(_WIDTH + (clicks.TABLES + 1) ** 2, 256, 64, 1)

    def compute(tensors: Tensors) -> list[Any]:
        dense = bottom(tensors["dense"])
        bags = [
            table(tensors[f"indices_{i}"], tensors.get(f"offsets_{i}"))
            for i, table in enumerate(tables)
        ]
        features = torch.stack([dense, *bags], 1)
        products = (features @ features.transpose(1, 2)).flatten(1) / clicks.LARGEST_BAG
        return [top(torch.cat([dense, products], 1)).sigmoid()]

    inputs = {
        name: (torch.from_numpy(value), {0: "batch" if len(value) == _BATCH else name})
        for name, value in example.items()
    }
    weights = torch.nn.ModuleList([bottom, top, *tables])
    return Network(weights, compute, inputs, {"click": {0: "batch"}})


def dlrm_ragged() -> Network:
    return _dlrm(clicks.ragged(np.random.default_rng(0), _BATCH))


def dlrm_fixed() -> Network:
    return _dlrm(clicks.fixed(np.random.default_rng(0), _BATCH))
