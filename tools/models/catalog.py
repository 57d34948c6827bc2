"""Names the models, and prepares each in the cache on first use."""

import fcntl
import functools
import hashlib
import shutil
import sys
from pathlib import Path

from tools.harness import builder, reference
from tools.models import case, images, light, minilm, resnet
from tools.models.case import Case
from tools.paths import CACHE

MINILM = "minilm"
RESNET50 = "resnet50"
GOOGLENET = "light_inception_v1"
NAMES = (MINILM, RESNET50, *(f"light_{name}" for name in light.NAMES))

# The models and input shapes that have speed and memory targets.
HEADLINE_SHAPES = {MINILM: "1x128", RESNET50: "1x3x224x224"}


@functools.cache
def _folder() -> Path:
    """Keyed by the code that writes the models, and by the environment, whose name is a hash."""
    key = hashlib.sha256(Path(sys.prefix).name.encode())
    for module in (builder, reference, case, images, light, minilm, resnet):
        key.update(Path(str(module.__file__)).read_bytes())
    return CACHE / "models" / key.hexdigest()[:12]


def _write(name: str, target: Case) -> None:
    if name == MINILM:
        minilm.write(target)
    elif name == RESNET50:
        images.write(target, resnet.build())
    else:
        images.write(target, light.build(name.removeprefix("light_")))


def prepare(name: str) -> Case:
    ready, partial = Case(_folder() / name), Case(_folder() / f"{name}.partial")
    _folder().mkdir(parents=True, exist_ok=True)
    with (_folder() / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # Also false for a link whose target has left the Hugging Face cache.
        if not ready.model.exists():
            print(f"Preparing {name} (first use only)", file=sys.stderr)
            for stale in (ready, partial):
                shutil.rmtree(stale.folder, ignore_errors=True)
            partial.folder.mkdir()
            _write(name, partial)
            partial.folder.rename(ready.folder)
    return ready
