"""`export NETWORK REPOSITORY EXPORTER` prints the path of a zoo model, in the zoo's environment."""

import sys

from tools.models.zoo import files, networks

if __name__ == "__main__":
    print(files.exported(getattr(networks, sys.argv[1]), sys.argv[2], sys.argv[3]))
