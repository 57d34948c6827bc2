"""The Python of each pinned environment, installed on first use."""

import functools
import subprocess
from pathlib import Path

from tools.models.braid import BraidError
from tools.paths import ROOT


@functools.cache
def python(name: str) -> Path:
    script = ["bash", "-c", 'source "$0" && braid_env "$1"', str(ROOT / "tools/build/env.sh"), name]
    result = subprocess.run(script, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode != 0:
        raise BraidError(f"the environment {name} could not be installed")
    return Path(result.stdout.strip(), "bin", "python")
