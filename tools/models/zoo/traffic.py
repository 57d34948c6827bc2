"""Writes models whose shapes or branches depend on data, each with requests that all differ.

A folder gets model.onnx and requests/NNN.npz, for //tools/benchmarks:fresh_shapes and `--inputs`.
"""

import argparse
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision

from tools.harness.arrays import Array, Inputs
from tools.models.zoo import exporters, samples
from tools.models.zoo.exporters import Network, Tensors

Draw = Callable[[np.random.Generator], Inputs]

_TABLES, _ROWS, _WIDTH, _DENSE, _BATCH, _LARGEST_BAG = 8, 10_000, 32, 13, 128, 40
_IMAGE = 320


def _mlp(*widths: int) -> Any:
    layers = [(torch.nn.Linear(*pair), torch.nn.ReLU()) for pair in itertools.pairwise(widths)]
    return torch.nn.Sequential(*itertools.chain(*layers))[:-1]


def _clicks(rng: np.random.Generator) -> Inputs:
    """Ragged bags, some of them empty."""
    request: Inputs = {"dense": rng.standard_normal((_BATCH, _DENSE), np.float32)}
    for table in range(_TABLES):
        sizes = rng.integers(0, _LARGEST_BAG + 1, _BATCH)
        request[f"indices_{table}"] = rng.integers(0, _ROWS, sizes.sum())
        request[f"offsets_{table}"] = sizes.cumsum() - sizes
    return request


def _dlrm(path: Path) -> Draw:
    """TorchScript writes each EmbeddingBag as a Loop over Slices."""
    tables = [torch.nn.EmbeddingBag(_ROWS, _WIDTH, mode="sum") for _ in range(_TABLES)]
    bottom = _mlp(_DENSE, 256, 64, _WIDTH)
    top = _mlp(_WIDTH + (_TABLES + 1) ** 2, 256, 64, 1)

    def compute(tensors: Tensors) -> list[Any]:
        dense = bottom(tensors["dense"])
        bags = [
            table(tensors[f"indices_{i}"], tensors[f"offsets_{i}"])
            for i, table in enumerate(tables)
        ]
        features = torch.stack([dense, *bags], 1)
        products = (features @ features.transpose(1, 2)).flatten(1) / _LARGEST_BAG
        return [top(torch.cat([dense, products], 1)).sigmoid()]

    inputs = {
        name: (torch.from_numpy(example), {0: name if name.startswith("indices") else "batch"})
        for name, example in _clicks(np.random.default_rng(0)).items()
    }
    weights = torch.nn.ModuleList([bottom, top, *tables])
    network = Network(weights, compute, inputs, {"click": {0: "batch"}})
    exporters.export(network, "torchscript", path)
    return _clicks


def _image(rng: np.random.Generator) -> Array:
    """Noise at several scales and of varying contrast, in [0, 1]."""
    pixels = np.zeros((3, _IMAGE, _IMAGE))
    for cell in (1, 8, 32, 80):
        noise = rng.uniform(-1, 1, (3, _IMAGE // cell, _IMAGE // cell))
        pixels += rng.uniform(0.5, 1) * noise.repeat(cell, 1).repeat(cell, 2)
    return np.asarray(0.5 + pixels / 8, np.float32)


def _ssdlite(path: Path) -> Draw:
    """Has random weights. Its statistics and threshold are fitted, so that detections vary."""
    model = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
    rng = np.random.default_rng(0)
    images = torch.from_numpy(np.stack([_image(rng) for _ in range(8)]))
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
    with torch.no_grad():
        for _ in ("fit", "measure"):
            features = model.backbone(2 * images - 1)
            scores = model.head(list(features.values()))["cls_logits"].softmax(-1)[..., 1:]
            model.eval()
    # Some three candidates for each class.
    model.score_thresh = float(scores.flatten().quantile(0.999))

    def compute(tensors: Tensors) -> list[Any]:
        found = model([tensors["image"]])[0]
        return [found["boxes"], found["scores"], found["labels"]]

    outputs = {name: {0: "detections"} for name in ("boxes", "scores", "labels")}
    network = Network(model, compute, {"image": (images[0], {})}, outputs)
    exporters.export(network, "torchscript", path)
    return lambda rng: {"image": _image(rng)}


def _piper(path: Path) -> Draw:
    """Has no noise, so that a repeated text repeats its shapes."""
    path.symlink_to(samples.voice())
    whole = samples.phonemes()
    # A start mark, a pad before each phoneme, and an end mark after a last pad.
    ids = whole["input"][0]
    pairs = ids[1:-2].reshape(-1, 2)

    def draw(rng: np.random.Generator) -> Inputs:
        count = rng.integers(10, 100)
        start = rng.integers(0, len(pairs) - count)
        text = np.concatenate([ids[:1], pairs[start : start + count].ravel(), ids[-2:]])
        return whole | {"input": text[None], "input_lengths": np.array([len(text)])}

    return draw


_MODELS: dict[str, Callable[[Path], Draw]] = {
    "dlrm": _dlrm,
    "ssdlite": _ssdlite,
    "piper": _piper,
}


def _write(name: str, folder: Path, requests: int) -> None:
    (folder / "requests").mkdir(parents=True)
    torch.manual_seed(0)
    draw = _MODELS[name](folder / "model.onnx")
    rng = np.random.default_rng(1)
    for index in range(requests):
        request: dict[str, Any] = draw(rng)
        np.savez(folder / "requests" / f"{index:03}.npz", **request)


def _main() -> None:
    parser = argparse.ArgumentParser(prog="tools/models/run traffic", description=__doc__)
    parser.add_argument("out", type=Path, help="gets a new folder for each model")
    parser.add_argument("--model", choices=_MODELS, action="append", help="default: all")
    parser.add_argument("--requests", type=int, default=200, help="default: %(default)s")
    arguments = parser.parse_args()
    for name in arguments.model or _MODELS:
        if (arguments.out / name).exists():
            parser.error(f"{arguments.out / name} exists already")
        _write(name, arguments.out / name, arguments.requests)


if __name__ == "__main__":
    _main()
