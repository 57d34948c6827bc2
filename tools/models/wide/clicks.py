"""Requests to a DLRM."""

import numpy as np

from tools.harness.arrays import Inputs

TABLES, ROWS, DENSE, LARGEST_BAG = 8, 10_000, 13, 40


def ragged(rng: np.random.Generator, batch: int) -> Inputs:
    """Some of the bags are empty."""
    request: Inputs = {"dense": rng.standard_normal((batch, DENSE), np.float32)}
    for table in range(TABLES):
        sizes = rng.integers(0, LARGEST_BAG + 1, batch)
        request[f"indices_{table}"] = rng.integers(0, ROWS, sizes.sum())
        request[f"offsets_{table}"] = sizes.cumsum() - sizes
    return request


def fixed(rng: np.random.Generator, batch: int) -> Inputs:
    """Each bag is a row of indices."""
    bags = {f"indices_{t}": rng.integers(0, ROWS, (batch, LARGEST_BAG // 2)) for t in range(TABLES)}
    return {"dense": rng.standard_normal((batch, DENSE), np.float32)} | bags
