"""Times every operator beside ONNX Runtime, and prints the worst ratio first."""

import argparse
import json
import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from tools.models import braid
from tools.models.bench import load
from tools.models.bench.job import Job
from tools.models.bench.process import ORT, TITLES
from tools.models.bench.results import overall
from tools.models.bench.series import Series
from tools.models.bench.track import Track
from tools.models.bench.workloads import Workshop
from tools.models.figure import Figure
from tools.models.sweep import agreement, catalog
from tools.models.sweep.entry import Case, cases
from tools.paths import CACHE

_MEAN_SPEEDUP, _LEAST_SPEEDUP = 2, 0.8


@dataclass(frozen=True)
class Result:
    title: str
    op: str
    nhwc: bool
    large: bool
    inputs: str  # Their shapes.
    speedup: float
    braid_us: float
    ort_us: float


def _operators(text: str) -> set[str]:
    """A name without its domain stands for the operator of either."""
    known, chosen = catalog.operators([*catalog.ENTRIES, *catalog.UNTIMED]), set()
    for name in text.split(","):
        if not (found := {op for op in known if name in (op, op.rpartition(".")[2])}):
            raise argparse.ArgumentTypeError(f"the sweep has no operator {name!r}")
        chosen |= found
    return chosen


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/models/run sweep", description=__doc__)
    add, default = parser.add_argument, "default: %(default)s"
    add("--only", type=_operators, help="operators, with commas; default: all")
    add("--match", default="", help="only cases whose title has this text, such as NHWC or large")
    add("--seed", type=int, default=0, help=f"draws the shapes and values; {default}")
    add("--rounds", type=int, default=3, help=default)
    add("--seconds", type=float, default=0.008, help=f"of a turn; {default}")
    add("--threads", type=int, default=2, help=default)
    add("--braid", type=Path, help="use this build of //tools/benchmarks:worker")
    add("--keep", type=Path, help="keep each case's model and inputs in this folder")
    add("--out", type=Path, default=CACHE / "bench", help=f"for sweep.json; {default}")
    arguments = parser.parse_args()
    cores = len(os.sched_getaffinity(0))
    for flag, most in (("rounds", 1000), ("threads", cores), ("seconds", 60)):
        if not 0 < getattr(arguments, flag) <= most:
            parser.error(f"--{flag} must be positive and at most {most}")
    return arguments


def _keep(job: Job, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, file in ({"model": job.model} | job.inputs).items():
        shutil.copy(file, folder / f"{name}{Path(file).suffix}")


def _measure(series: Series, case: Case, seed: int, keep: Path | None) -> tuple[Result, str]:
    """Also returns what is wrong with Braid's outputs, if anything."""
    graph = case.graph(seed)
    with tempfile.TemporaryDirectory() as folder:
        job = Workshop(Path(folder)).made((graph.model, graph.inputs))
        if keep:
            _keep(job, keep / case.title.replace(", ", "-").replace(" ", "_"))
        race, outputs = series.race(case.title, job)
    shapes = " ".join("x".join(map(str, value.shape)) or "1" for value in graph.inputs.values())
    times = (1000 * entry.median for entry in race.entries.values())
    result = Result(case.title, case.op, case.nhwc, case.large, shapes, race.lead(), *times)
    return result, agreement.fault(case.entry, *outputs.values())


def _sweep(track: Track, arguments: argparse.Namespace) -> tuple[list[Result], list[Figure]]:
    """The results, the worst first, and the failures."""
    results, failures = [], []
    with Series(track, [ORT]) as series:
        for case in (case for entry in catalog.ENTRIES for case in cases(entry)):
            if (
                arguments.only and case.op not in arguments.only
            ) or arguments.match not in case.title:
                continue
            try:
                result, fault = _measure(series, case, arguments.seed, arguments.keep)
                results.append(result)
            except braid.BraidError as error:
                fault = str(error)
            if fault:
                failures.append(Figure(False, f"{case.title}: {fault}"))
                print(failures[-1], file=sys.stderr)
    return sorted(results, key=lambda result: result.speedup), failures


def _table(results: Sequence[Result]) -> Iterator[str]:
    yield f"{'speed-up':>8}{'Braid, us':>11}{'ORT, us':>11}  {'case':<72}inputs"
    for r in results:
        yield f"{r.speedup:>7.2f}x{r.braid_us:>11.1f}{r.ort_us:>11.1f}  {r.title:<72}{r.inputs}"


def _notes(results: Sequence[Result], only: set[str] | None) -> Iterator[str]:
    for untimed in catalog.UNTIMED:
        if ops := [op for op in untimed.ops.split() if only is None or op in only]:
            yield f"not timed: {' '.join(ops)}: {untimed.reason}"
    groups = {
        "small": [r for r in results if not r.large],
        "large": [r for r in results if r.large],
        "row-major": [r for r in results if not r.nhwc],
        "channels-last": [r for r in results if r.nhwc],
    }
    for name, group in groups.items():
        if group:
            mean = statistics.geometric_mean(r.speedup for r in group)
            yield f"{len(group)} {name} cases: geometric mean {mean:.2f}x"
    slow = sum(r.speedup < _LEAST_SPEEDUP for r in results)
    yield f"{slow} of {len(results)} cases are below {_LEAST_SPEEDUP}x"


def _run(arguments: argparse.Namespace) -> bool:
    worker = (arguments.braid or braid.build("tools/benchmarks", "worker")).resolve()
    track = Track(worker, arguments.threads, arguments.rounds, arguments.seconds)
    track.take_cores()
    watch = load.Watch()
    results, figures = _sweep(track, arguments)
    print(f"{track.caption()}, seed {arguments.seed}.\n", *_table(results), "", sep="\n")
    for note in _notes(results, arguments.only):
        print(f"NOTE {note}")
    figures.append(watch.verdict())
    if missing := catalog.missing():
        figures.append(Figure(False, f"operators without an entry: {' '.join(missing)}"))
    if results:
        what = f"{len({r.op for r in results})} operators against {TITLES[ORT]}"
        speedups = (result.speedup for result in results)
        figures.append(overall(what, speedups, mean=_MEAN_SPEEDUP, least=_LEAST_SPEEDUP))
    else:
        figures.append(Figure(False, "no case was timed"))
    print(*figures, sep="\n")

    document = {
        "setting": track.caption(),
        "seed": arguments.seed,
        "cases": [asdict(result) for result in results],
        "targets": [asdict(figure) for figure in figures],
    }
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "sweep.json").write_text(json.dumps(document, indent=1) + "\n")
    return all(figure.met for figure in figures)


if __name__ == "__main__":
    try:
        sys.exit(0 if _run(_parse()) else 1)
    except (braid.BraidError, OSError) as error:
        sys.exit(str(error))
