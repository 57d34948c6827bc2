"""Compares gradients and training with PyTorch's. docs/reference/performance.md has the method."""

import argparse
import sys
import tempfile
from pathlib import Path

from tools.models import braid
from tools.models.training import digits, gradients, speed

_CHECKS = "gradients", "digits", "speed"


def _run() -> bool:
    parser = argparse.ArgumentParser(prog="tools/models/run training", description=__doc__)
    parser.add_argument("--only", choices=_CHECKS, action="append", help="repeatable; default: all")
    parser.add_argument("--rounds", type=int, default=5, help="of speed; default: %(default)s")
    parser.add_argument(
        "--mbit", type=int, default=1000, help="the slow link; default: %(default)s"
    )
    parser.add_argument("--keep", type=Path, help="a folder for the models, data and traces")
    arguments = parser.parse_args()
    if min(arguments.rounds, arguments.mbit) < 1:
        parser.error("--rounds and --mbit must be positive")
    met = True
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        checks = {
            "gradients": gradients.check(folder),
            "digits": digits.check(folder),
            "speed": speed.check(folder, arguments.rounds, arguments.mbit),
        }
        for name in dict.fromkeys(arguments.only or _CHECKS):
            for figure in checks[name]:
                print(figure)
                met &= figure.met
    return met


if __name__ == "__main__":
    try:
        sys.exit(0 if _run() else 1)
    except (braid.BraidError, OSError) as error:
        sys.exit(str(error))
