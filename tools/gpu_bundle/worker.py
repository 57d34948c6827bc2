"""The process that benchmarks.py starts: worker GROUP DEVICE BUNDLE SCRATCH."""

import json
import sys
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from . import comparison, workloads
from .benchmarks import MARK
from .braid_timer import BraidTimer
from .host import Bundle

# Each group's workloads, and the milliseconds for which a GPU runs each of them on each engine.
_GROUPS = {
    "matmul": (workloads.matmul, 100),
    "graphs": (workloads.graphs, 400),
    "bert": (workloads.narrowed_bert, 1000),
    "resnet": (workloads.narrowed_resnet, 1000),
}
_MS_ON_A_CPU = 50


def main(group: str, device: str, root: str, scratch: str) -> None:
    gpu = device != "cpu"
    make, ms = _GROUPS[group]
    chosen = list(make(gpu))
    print(MARK + json.dumps([workload.title for workload in chosen]), flush=True)
    bundle = Bundle(Path(root), Path(scratch))
    timer = BraidTimer(bundle.program("timer"), bundle.environment(), bundle.scratch / "timer.log")
    with closing(timer):
        for workload in chosen:
            result = comparison.compare(
                bundle, timer, workload, device, ms if gpu else _MS_ON_A_CPU
            )
            print(MARK + json.dumps(asdict(result)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
