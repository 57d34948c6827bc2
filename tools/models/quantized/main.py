"""Makes the benchmark's quantized models and their inputs, and prints the path of each."""

import argparse
import sys

from tools.models.braid import BraidError
from tools.models.quantized import recipes


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/models/run quantize", description=__doc__)
    parser.add_argument("names", nargs="+", choices=(*recipes.MODELS, *recipes.INPUTS))
    for name in parser.parse_args().names:
        print(recipes.input_file(name) if name in recipes.INPUTS else recipes.model_file(name))


if __name__ == "__main__":
    try:
        main()
    except BraidError as error:
        sys.exit(str(error))
