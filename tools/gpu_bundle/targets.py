"""The speed-ups that are reported, and their targets on an H100."""

from collections.abc import Mapping
from enum import Enum, auto

from .results import Json

ONE_STREAM = "Braid on 1 stream"
FOUR_STREAMS = "Braid on 4 streams"
DEFAULT = "Braid"  # Its cost model picks the streams.
EAGER = "PyTorch eager"
GRAPH = "PyTorch CUDA Graph"
COMPILED = "torch.compile"  # In the mode "reduce-overhead".


class Kind(Enum):
    MATMUL = auto()
    CHAIN = auto()
    BRANCHY = auto()
    NARROWED = auto()  # A float32 model that each engine runs in 16 bits.


def _comparisons(kind: Kind) -> list[tuple[str, str, float | None]]:
    if kind is Kind.MATMUL:
        return [(DEFAULT, EAGER, 0.97), (DEFAULT, GRAPH, None)]
    if kind is Kind.NARROWED:
        return [(DEFAULT, COMPILED, 1.0), (DEFAULT, EAGER, None)]
    streams = 1.4 if kind is Kind.BRANCHY else 0.97
    return [
        (DEFAULT, ONE_STREAM, streams),
        (FOUR_STREAMS, ONE_STREAM, streams),
        (DEFAULT, EAGER, 2.0),
        (DEFAULT, GRAPH, None),
    ]


def speedups(kind: Kind, engines: Mapping[str, Json], gpu: bool) -> list[Json]:
    """A wrong result has no speed-up, and what a CPU does neither meets a target nor misses it."""
    median = {name: engine["median_ms"] for name, engine in engines.items() if engine["agrees"]}
    rows = []
    for of, over, target in _comparisons(kind):
        speedup = median[over] / median[of] if of in median and over in median else None
        met = speedup >= target if gpu and speedup is not None and target is not None else None
        rows.append({"of": of, "over": over, "speedup": speedup, "h100_target": target, "met": met})
    return rows


def describe(row: Json) -> str:
    figure = "not measured" if row["speedup"] is None else f"{row['speedup']:.2f}x"
    verdict = {True: ": met", False: ": MISSED", None: ""}[row["met"]]
    target = f" (H100 target {row['h100_target']}x{verdict})" if row["h100_target"] else ""
    return f"{row['of']} over {row['over']}: {figure}{target}"
