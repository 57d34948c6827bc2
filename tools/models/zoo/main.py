"""Exports pretrained models, and compares Braid's results for them with ONNX Runtime's."""

import argparse
import sys
from pathlib import Path

from tools.models import braid
from tools.models.figure import attempt
from tools.models.zoo import suite
from tools.models.zoo.judge import Judge


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/models/run zoo", description=__doc__)
    names = ", ".join(suite.NAMES)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"default: all of {names}")
    parser.add_argument("--exporter", choices=suite.EXPORTERS, help="default: both")
    parser.add_argument("--tokens", type=int, default=32, help="to decode; default: %(default)s")
    parser.add_argument("--braid", type=Path, help="use this binary instead of building one")
    parser.add_argument("--device", default="cpu", help="default: %(default)s")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.models if name not in suite.NAMES]:
        parser.error(f"{unknown[0]!r} is not one of {names}")
    if arguments.tokens < 1:
        parser.error("--tokens must be positive")
    return arguments


def _run(arguments: argparse.Namespace) -> bool:
    binary = arguments.braid.resolve() if arguments.braid else braid.build()
    judge = Judge(braid.Braid(binary, arguments.device), arguments.tokens)
    exporters = [arguments.exporter] if arguments.exporter else list(suite.EXPORTERS)
    results = []
    for name in arguments.models or suite.NAMES:
        for label, measure in suite.checks(judge, name, exporters):
            figure = attempt(measure)
            results.append(figure.met)
            print(f"{'PASS' if figure.met else 'FAIL'} {name:<10} {label:<20} {figure.text}")
    print(f"{results.count(True)} passed, {results.count(False)} failed")
    return all(results)


if __name__ == "__main__":
    try:
        sys.exit(0 if _run(_parse()) else 1)
    except braid.BraidError as error:
        sys.exit(str(error))
