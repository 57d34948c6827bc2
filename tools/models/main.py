"""Compares Braid with ONNX Runtime on real models."""

import argparse
import sys
from pathlib import Path

from tools.models import accuracy, braid, catalog, cuda_model


def _model(text: str) -> str:
    if text not in catalog.NAMES:
        raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(catalog.NAMES)}")
    return text


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/models/run", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    prepare = commands.add_parser("prepare", help="write the models and print their folders")
    check = commands.add_parser("check", help="check accuracy, stream use and arena sizes")
    modelled = commands.add_parser("cuda-model", help="check accuracy on the host model of CUDA")
    # Listed only: tools/models/run hands these to the main.py of their folders.
    commands.add_parser("bench", help="time models against ONNX Runtime, OpenVINO and PyTorch")
    commands.add_parser("targets", help="measure the other speed targets")
    commands.add_parser("quantize", help="make the quantized models of the benchmark")
    commands.add_parser("zoo", help="export pretrained models with PyTorch, and check accuracy")
    commands.add_parser("training", help="compare gradients and training with PyTorch's")
    for command in (prepare, check):
        every = f"default: all of {', '.join(catalog.NAMES)}"
        command.add_argument("models", nargs="*", type=_model, metavar="MODEL", help=every)
    for command in (check, modelled):
        command.add_argument("--braid", type=Path, help="use this binary instead of building one")
    return parser.parse_args()


def _run(arguments: argparse.Namespace) -> bool:
    if arguments.command == "prepare":
        for name in arguments.models or catalog.NAMES:
            print(catalog.prepare(name).folder)
        return True
    if arguments.command == "cuda-model":
        return cuda_model.check(
            arguments.braid.resolve() if arguments.braid else cuda_model.build()
        )
    engine = braid.Braid(arguments.braid.resolve() if arguments.braid else braid.build())
    return accuracy.check(engine, arguments.models or catalog.NAMES)


if __name__ == "__main__":
    try:
        sys.exit(0 if _run(_parse()) else 1)
    except braid.BraidError as error:
        sys.exit(str(error))
