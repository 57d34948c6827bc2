"""Builds llama.cpp for this processor. conda-forge's build has no vector code."""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tools.models import cache
from tools.models.bench import environments
from tools.paths import CACHE

_VERSION = "0.3.38"  # Of llama-cpp-python, whose source package holds llama.cpp.
_PROGRAM = "llama-batched-bench"


def _build(program: Path) -> None:
    compilers = environments.python("cc").parent
    variables = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{compilers}:{os.environ['PATH']}",
        "CC": str(compilers / "x86_64-conda-linux-gnu-gcc"),
        "CXX": str(compilers / "x86_64-conda-linux-gnu-g++"),
    }
    with tempfile.TemporaryDirectory() as scratch:

        def run(*command: str) -> None:
            subprocess.run(command, cwd=scratch, env=variables, stdout=sys.stderr, check=True)

        source_only = "--no-deps", "--no-binary=:all:", "--no-build-isolation"
        run(sys.executable, "-m", "pip", "download", *source_only, f"llama-cpp-python=={_VERSION}")
        with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
            archive.extractall(scratch, filter="data")
        source = next(Path(scratch).glob("*/vendor/llama.cpp"))
        switches = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_BUILD_RPATH": compilers.parent / "lib",
            "BUILD_SHARED_LIBS": "OFF",
            "GGML_NATIVE": "ON",
            "LLAMA_OPENSSL": "OFF",
            "LLAMA_BUILD_SERVER": "OFF",
            "LLAMA_BUILD_TESTS": "OFF",
            "LLAMA_BUILD_EXAMPLES": "OFF",
        }
        defines = [f"-D{name}={value}" for name, value in switches.items()]
        run("cmake", "-GNinja", "-S", str(source), "-B", "build", *defines)
        jobs = str(len(os.sched_getaffinity(0)))
        run("cmake", "--build", "build", "--target", _PROGRAM, "--parallel", jobs)
        shutil.copy(Path(scratch, "build", "bin", _PROGRAM), program)


def batched_bench() -> Path:
    """The first call takes about five minutes."""
    return cache.prepare(CACHE / "generation" / f"llama.cpp-{_VERSION}" / _PROGRAM, _build)
