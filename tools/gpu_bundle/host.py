"""The unpacked bundle, and the machine that it is on."""

import json
import os
import platform
import shutil
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from . import process
from .process import Deadline, Outcome
from .results import Json

NO_GPU = "found no GPU"
GPU = "cuda:0"

_PACKAGES = (
    "numpy",
    "onnx",
    "onnxruntime",
    "torch",
    "nvidia-cublas",
    "nvidia-cudnn-cu13",
    "nvidia-nccl-cu13",
)


def _toolkits(environment: Mapping[str, str]) -> list[Path]:
    nvcc = shutil.which("nvcc", path=environment.get("PATH"))
    named = (environment.get("CUDA_HOME"), nvcc and Path(nvcc).parents[1], "/usr/local/cuda")
    return [Path(folder) for folder in named if folder]


def library_path(root: Path, packages: Iterable[str], environment: Mapping[str, str]) -> list[str]:
    """Pip's folders precede a toolkit's, so that Braid calls the libraries that PyTorch calls."""
    folders = [
        root / "lib",
        *(folder for site in packages for folder in sorted(Path(site).glob("nvidia/*/lib"))),
        *(Path(folder) for folder in environment.get("LD_LIBRARY_PATH", "").split(":") if folder),
        *(toolkit / "lib64" for toolkit in _toolkits(environment)),
        Path("/usr/local/nvidia/lib64"),  # Where containers get the driver.
    ]
    return list(dict.fromkeys(str(folder.absolute()) for folder in folders if folder.is_dir()))


def find_sanitizer() -> str | None:
    folders = [str(toolkit / "bin") for toolkit in _toolkits(os.environ)]
    return shutil.which("compute-sanitizer", path=":".join([*os.get_exec_path(), *folders]))


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


@dataclass(frozen=True)
class Bundle:
    root: Path
    scratch: Path  # Removed at the end.

    def environment(self) -> dict[str, str]:
        """For Braid's programs. Python keeps its own libraries."""
        return {
            **os.environ,
            "LD_LIBRARY_PATH": ":".join(library_path(self.root, sys.path, os.environ)),
            "BRAID_KERNEL_CACHE": str(self.scratch / "kernels"),
            "BUILD_WORKING_DIRECTORY": str(self.root),
            "TEST_TMPDIR": str(self.scratch),
        }

    def program(self, name: str) -> Path:
        return self.root / "bin" / name

    def run(self, deadline: Deadline, *command: str | Path) -> Outcome:
        return process.run(command, deadline, self.root, self.environment())

    def describe(self, deadline: Deadline) -> Json:
        """`gpu` is the first GPU's description, or None and then `why_no_gpu` is the reason."""
        outcome = self.run(deadline, self.program("braid"), "devices", "--json")
        failure = outcome.failure("devices")
        devices = json.loads(outcome.out)["devices"] if outcome.status == 0 else []
        described = {device["name"]: device["description"] for device in devices}
        why = described.get("cuda", f"braid devices: {failure.status}, {failure.detail}")
        return {
            "gpu": described.get(GPU),
            "why_no_gpu": None if GPU in described else why,
            "devices": devices,
            "platform": platform.platform(),
            "python": platform.python_version(),
            "packages": {package: _version(package) for package in _PACKAGES},
            "library_path": self.environment()["LD_LIBRARY_PATH"],
        }
