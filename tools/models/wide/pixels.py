"""Seeded images."""

import numpy as np

from tools.harness.arrays import Array


def noise(rng: np.random.Generator, count: int, height: int, width: int) -> Array:
    """Has a deviation of 1, at several scales, since white noise looks the same everywhere."""
    pixels = np.zeros((count, 3, height, width))
    for cell in (1, 8, 32, 128):
        cells = rng.standard_normal((count, 3, height // cell + 1, width // cell + 1))
        pixels += cells.repeat(cell, 2).repeat(cell, 3)[..., :height, :width]
    return np.asarray(pixels / pixels.std(), np.float32)


def scene(rng: np.random.Generator, height: int, width: int) -> Array:
    """One image in [0, 1], without a batch axis. Its contrast varies, so that detections do."""
    contrast = rng.uniform(0.14, 0.18)
    return np.asarray((0.5 + contrast * noise(rng, 1, height, width)[0]).clip(0, 1), np.float32)
