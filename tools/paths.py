"""The checkout and the cache, as tools/build/env.sh set them."""

import os
from pathlib import Path

ROOT = Path(os.environ["BRAID_ROOT"])
CACHE = Path(os.environ["BRAID_CACHE"])
BAZEL = ROOT / "tools" / "bazel"
