"""`files NAME` prints the path of a quantized model or of its inputs, in their environment."""

import sys

from tools.models.quantized import recipes

if __name__ == "__main__":
    name = sys.argv[1]
    print(recipes.input_file(name) if name in recipes.INPUTS else recipes.model_file(name))
