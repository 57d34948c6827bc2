"""`export MODULE.FUNCTION...` prints the path of each network's file, in the zoo's environment."""

import importlib
import sys
from pathlib import Path

from tools.models import cache
from tools.paths import CACHE

_MODELS = Path(__file__).parents[1]
# What each module of networks reads, besides itself and the exporter.
_SOURCES = {
    "images": ("wide/pixels.py", "wide/seeded.py"),
    "detectors": ("wide/pixels.py", "wide/seeded.py", "quantized/networks.py"),
    "sequences": ("zoo/networks.py",),
    "ranking": ("wide/clicks.py",),
}


def _file(network: str) -> Path:
    module, _, function = network.partition(".")

    def write(path: Path) -> None:
        # Only now, because PyTorch is slow to import.
        import torch

        from tools.models.zoo import exporters

        torch.manual_seed(0)
        make = getattr(importlib.import_module(f"tools.models.wide.{module}"), function)
        exporters.export(make(), "torchscript", path)

    sources = f"wide/{module}.py", "zoo/exporters.py", *_SOURCES[module]
    key = cache.key(_MODELS / source for source in sources)
    return cache.prepare(CACHE / "wide" / key / function / "model.onnx", write)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        print(_file(argument))
