"""What is timed."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..harness import networks
from ..harness.arrays import Array, Shape
from ..harness.layers import Network
from .results import Json
from .targets import Kind

_MATMULS = {
    "shared right": ((8, 128, 768), (768, 3072)),
    "shared left": ((128, 128), (48, 128, 64)),
    "strided batch": ((12, 128, 64), (12, 64, 128)),
    "both sides": ((4, 1, 128, 64), (1, 12, 64, 128)),
    "grouped heads": ((4, 8, 4, 128, 128), (4, 8, 1, 128, 512)),
    "batch times vector": ((64, 512, 512), (512,)),
    "many tiny": ((4096, 8, 8), (4096, 8, 8)),
    "square": ((2048, 2048), (2048, 2048)),
}
# A CPU without 16-bit arithmetic takes minutes over a large matmul.
_MATMULS_ON_A_CPU = {
    "fp32": ("shared right", "shared left", "strided batch", "both sides"),
    "bf16": ("strided batch",),
    "fp16": ("strided batch",),
}


@dataclass(frozen=True)
class Workload:
    name: str
    precision: str
    kind: Kind
    network: Network
    # The timer generates those that are only a shape. None for a built-in graph, which has its own.
    inputs: tuple[Shape | Array, ...] | None = None

    @property
    def title(self) -> str:
        return f"{self.name} {self.precision}"


@dataclass(frozen=True)
class Timed:
    """One engine's runs of a workload."""

    figures: Json
    outputs: list[Array]


def matmul(gpu: bool) -> Iterator[Workload]:
    for precision in ("fp32", "bf16", "fp16", "tf32"):
        for name in _MATMULS if gpu else _MATMULS_ON_A_CPU.get(precision, ()):
            shapes = _MATMULS[name]
            sizes = " @ ".join("x".join(map(str, shape)) for shape in shapes)
            yield Workload(f"{name} ({sizes})", precision, Kind.MATMUL, networks.matmul, shapes)


def _tokens(batch: int) -> tuple[Array, Array]:
    """Ids, and a mask for their padding, of which later sequences have more."""
    ids = np.random.default_rng(0).integers(networks.VOCABULARY, size=(batch, networks.TOKENS))
    mask = np.zeros((batch, 1, 1, networks.TOKENS), np.float32)
    for index, row in enumerate(mask):
        row[..., -16 - index :] = -10000
    return ids, mask


def narrowed_bert(gpu: bool) -> Iterator[Workload]:
    depth = 12 if gpu else 1
    for batch in (1, 32 if gpu else 2):
        name = f"BERT ({depth} layers) at batch {batch}"
        yield Workload(name, "fp16", Kind.NARROWED, partial(networks.bert, depth), _tokens(batch))


def narrowed_resnet(gpu: bool) -> Iterator[Workload]:
    blocks, size = ((3, 4, 6, 3), 224) if gpu else ((2, 1), 64)
    network = partial(networks.resnet, blocks)
    for batch in (1, 32 if gpu else 2):
        name = f"ResNet-{3 * sum(blocks) + 2} at batch {batch}"
        yield Workload(name, "fp16", Kind.NARROWED, network, ((batch, 3, size, size),))


def graphs(gpu: bool) -> Iterator[Workload]:
    depth = 12 if gpu else 2
    bert = partial(networks.bert, depth)
    for precision in ("fp32", "tf32") if gpu else ("fp32",):
        yield Workload("attention", precision, Kind.CHAIN, networks.attention)
        yield Workload("ranking", precision, Kind.BRANCHY, partial(networks.ranking, [128] * 32))
        yield Workload("matmuls", precision, Kind.BRANCHY, networks.matmuls)
        yield Workload(f"BERT ({depth} layers)", precision, Kind.CHAIN, bert, _tokens(1))
        yield Workload(
            "GoogLeNet", precision, Kind.BRANCHY, networks.googlenet, ((1, 3, 224, 224),)
        )
