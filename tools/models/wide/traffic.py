"""Writes models of the wide set, each with requests that all differ.

A folder gets model.onnx and requests/NNN.npz, for //tools/benchmarks:fresh_shapes and `--inputs`.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

from tools.models.braid import BraidError
from tools.models.wide import catalog

# The shapes or branches of the default models depend on their data.
_DEFAULTS = "dlrm", "ssdlite", "piper"
_MODELS = catalog.MODELS | {"dlrm": catalog.MODELS["dlrm-ragged"]}


def _write(model: catalog.Model, folder: Path, requests: int) -> None:
    file = model.file()
    (folder / "requests").mkdir(parents=True)
    (folder / "model.onnx").symlink_to(file)
    rng = np.random.default_rng(1)
    for index in range(requests):
        request = model.draw(rng, fresh=True)
        np.savez(folder / "requests" / f"{index:03}.npz", allow_pickle=False, **request)


def _main() -> None:
    parser = argparse.ArgumentParser(prog="tools/models/run traffic", description=__doc__)
    add = parser.add_argument
    add("out", type=Path, help="gets a new folder for each model")
    add("--model", choices=_MODELS, action="append", help=f"default: {', '.join(_DEFAULTS)}")
    add("--requests", type=int, default=200, help="default: %(default)s")
    arguments = parser.parse_args()
    for name in arguments.model or _DEFAULTS:
        if (arguments.out / name).exists():
            parser.error(f"{arguments.out / name} exists already")
        _write(_MODELS[name], arguments.out / name, arguments.requests)


if __name__ == "__main__":
    try:
        _main()
    except BraidError as error:
        sys.exit(str(error))
