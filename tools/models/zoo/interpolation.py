"""Exports torch.nn.functional.interpolate in every mode, over many scales and extents."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tools.harness.arrays import Array
from tools.models.figure import Figure
from tools.models.zoo import engines, exporters
from tools.models.zoo.engines import Engine

_SCALES = (0.1, 0.2, 0.3, 1 / 3, 0.35, 0.5, 0.6, 2 / 3, 0.7, 0.9, 1.01, 1.1, 1.3, 1.5, 1.7, 2, 3.3)
_SIZES = (1, 2, 7, 22, 46)
# By the number of spatial axes. The first is exported.
_EXTENTS: dict[int, list[tuple[int, ...]]] = {
    1: [(12,), *((n,) for n in (10, 14, 21, 30, 33, 47, 90, 170, 301))],
    2: [(12, 13), (10, 11), (15, 90), (33, 20), (47, 26)],
    3: [(12, 13, 14), (10, 15, 11), (21, 10, 13)],
}
_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Mode:
    name: str
    axes: int
    align_corners: bool | None = None
    antialias: bool = False

    def label(self) -> str:
        options = " aligned" * bool(self.align_corners) + " antialiased" * self.antialias
        return f"{self.name} {self.axes}-D{options}"


def modes(exporter: str) -> Iterator[Mode]:
    """Those that the exporter writes as a Resize, which nearest-exact and area are not."""
    yield from (Mode("nearest", axes) for axes in _EXTENTS)
    for aligned in (False, True):
        for name, axes in (("linear", 1), ("bilinear", 2), ("bicubic", 2), ("trilinear", 3)):
            yield Mode(name, axes, aligned)
    if exporter == "dynamo":
        yield from (Mode(name, 2, False, antialias=True) for name in ("bilinear", "bicubic"))


def _interpolations(mode: Mode, x: Any) -> list[Any]:
    targets: list[dict[str, object]] = [{"size": (size,) * mode.axes} for size in _SIZES]
    targets += [{"scale_factor": scale} for scale in _SCALES]
    targets += [{"scale_factor": s, "recompute_scale_factor": True} for s in _SCALES[1::4]]
    return [
        torch.nn.functional.interpolate(
            x, mode=mode.name, align_corners=mode.align_corners, antialias=mode.antialias, **target
        )
        for target in targets
    ]


def _is_close(actual: Array, expected: Array) -> bool:
    return actual.shape == expected.shape and np.allclose(actual, expected, 0, _TOLERANCE)


def check(braid: Engine, exporter: str, mode: Mode) -> Figure:
    """Each result must be PyTorch's. An export can lose what PyTorch knew, such as a scale's last
    digits, so where ONNX Runtime's result differs from PyTorch's, it counts too."""
    rng = np.random.default_rng(0)
    example, *images = [rng.random((1, 2, *shape), np.float32) for shape in _EXTENTS[mode.axes]]
    names = [f"y{k}" for k, _ in enumerate(_interpolations(mode, torch.from_numpy(example)))]
    network = exporters.Network(
        torch.nn.Identity(),
        lambda inputs: _interpolations(mode, inputs["x"]),
        {"x": (torch.from_numpy(example), {2 + axis: f"d{axis}" for axis in range(mode.axes)})},
        {name: {} for name in names},
    )
    as_exported = 0
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        exporters.export(network, exporter, path)
        models = [engine(path) for engine in (braid, engines.reference)]
        for image in images:
            ours, runtime = (model({"x": image}) for model in models)
            for name, y in zip(names, _interpolations(mode, torch.from_numpy(image)), strict=True):
                if _is_close(ours[name], y.numpy()):
                    continue
                if not _is_close(ours[name], runtime[name]):
                    return Figure(False, f"{name} of {image.shape} matches neither")
                as_exported += 1
    total = len(images) * len(names)
    return Figure(True, f"{total - as_exported} as PyTorch, {as_exported} as ONNX Runtime alone")
