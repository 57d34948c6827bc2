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


def printed_path(name: str, module: str, *arguments: str) -> Path:
    """Runs a module in an environment. Its last line of output names the file that it made."""
    command = [str(python(name)), "-m", module, *arguments]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode != 0:
        raise BraidError(f"{module} could not make {' '.join(arguments)}")
    return Path(result.stdout.splitlines()[-1])


def exported(network: str, repository: str, exporter: str) -> Path:
    """`network` is a function of zoo/networks.py."""
    return printed_path("zoo", "tools.models.bench.export", network, repository, exporter)
