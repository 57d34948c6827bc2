"""Folders in Braid's cache, each written once."""

import fcntl
import hashlib
import shutil
import sys
from collections.abc import Callable, Iterable
from pathlib import Path


def key(sources: Iterable[Path]) -> str:
    """Covers the code that writes the files, and the environment, whose name is a hash."""
    digest = hashlib.sha256(Path(sys.prefix).name.encode())
    for source in sources:
        digest.update(source.read_bytes())
    return digest.hexdigest()[:12]


def prepare(file: Path, write: Callable[[Path], None]) -> Path:
    """Returns `file`. If it is missing, `write` gets its place in a folder that is then renamed."""
    ready = file.parent
    partial = ready.with_name(f"{ready.name}.partial")
    ready.parent.mkdir(parents=True, exist_ok=True)
    with ready.with_name(f"{ready.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # Also false for a link whose target has left the Hugging Face cache.
        if not file.exists():
            print(f"Preparing {ready.name} (first use only)", file=sys.stderr)
            for stale in (ready, partial):
                shutil.rmtree(stale, ignore_errors=True)
            partial.mkdir()
            write(partial / file.name)
            partial.rename(ready)
    return file
