"""Names the models, and prepares each in the cache on first use."""

import functools
from pathlib import Path

from tools.harness import builder, reference
from tools.models import cache, case, images, light, minilm, resnet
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
    modules = builder, reference, case, images, light, minilm, resnet
    return CACHE / "models" / cache.key(Path(str(module.__file__)) for module in modules)


def _write(name: str, target: Case) -> None:
    if name == MINILM:
        minilm.write(target)
    elif name == RESNET50:
        images.write(target, resnet.build())
    else:
        images.write(target, light.build(name.removeprefix("light_")))


def prepare(name: str) -> Case:
    ready = Case(_folder() / name)
    cache.prepare(ready.model, lambda model: _write(name, Case(model.parent)))
    return ready
