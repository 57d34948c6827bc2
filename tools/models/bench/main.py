"""Times Braid against other engines. docs/reference/performance.md gives the method."""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable, Collection
from dataclasses import asdict, replace
from pathlib import Path

from tools.models import braid
from tools.models.bench import load, quantized, report, targets, wide
from tools.models.bench.headline import Headline
from tools.models.bench.meet import Meet
from tools.models.bench.process import OPENVINO, ORT, TORCH
from tools.models.bench.track import Track
from tools.models.bench.workloads import MODELS, MOST_ROUNDS, Workshop
from tools.models.figure import Figure
from tools.paths import CACHE

_PEERS = ORT, OPENVINO, TORCH


def _names(known: Collection[str]) -> Callable[[str], list[str]]:
    """Parses names or their beginnings, with commas between."""

    def parse(text: str) -> list[str]:
        starts = tuple(filter(None, text.split(",")))
        for start in starts:
            if not any(name.startswith(start) for name in known):
                raise argparse.ArgumentTypeError(f"{start!r} begins none of {', '.join(known)}")
        return [name for name in known if name.startswith(starts)]

    return parse


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/models/run", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    bench = commands.add_parser("bench", description="Times the models on every engine.")
    others = commands.add_parser("targets", description="Measures the other speed targets.")

    def add_list(command: argparse.ArgumentParser, flag: str, known: Collection[str]) -> None:
        every = f"names or their beginnings, with commas; default: {','.join(known)}"
        command.add_argument(flag, type=_names(known), default=list(known), help=every)

    add_list(bench, "--peers", _PEERS)
    add_list(others, "--only", targets.OTHERS)
    others.add_argument("--tuner", type=Path, help="tune with this build of //tools:braid")
    others.add_argument("--tune-seconds", type=float, default=5, help="default: %(default)s")
    bench.set_defaults(tuner=None, tune_seconds=0)
    add_list(bench, "--models", [*wide.ROWS, *MODELS, *quantized.ROWS])
    add_list(bench, "--inputs", wide.INPUTS)
    add_list(others, "--models", MODELS)
    for command, seconds in ((bench, 0.3), (others, 0.15)):
        add, default = command.add_argument, "default: %(default)s"
        add("--rounds", type=int, default=10, help=default)
        add("--seconds", type=float, default=seconds, help=f"of a turn; {default}")
        add("--seed", type=int, default=0, help=f"draws fresh inputs and shapes; {default}")
        add("--threads", type=int, default=2, help=default)
        precisions = "fp32", "tf32", "fp16", "bf16", "int8", "int4"
        add("--precision", choices=precisions, default="fp32", help="Braid's, on float32 models")
        add("--avx2", action="store_true", help="hold all but ONNX Runtime to AVX2")
        add("--exporter", choices=("torchscript", "dynamo"), default="torchscript", help=default)
        add("--braid", type=Path, help="use this build of //tools/benchmarks:worker")
        add("--fma-peak", type=float, help="in GFLOP/s, instead of measuring it")
        add("--out", type=Path, default=CACHE / "bench", help=f"for the results; {default}")
    arguments = parser.parse_args()
    cores = len(os.sched_getaffinity(0))
    for flag, most in (("rounds", MOST_ROUNDS), ("threads", cores), ("seconds", 60)):
        if not 0 < getattr(arguments, flag) <= most:
            parser.error(f"--{flag} must be positive and at most {most}")
    if arguments.fma_peak is not None and not arguments.fma_peak > 0:
        parser.error("--fma-peak must be positive")
    if arguments.seed < 0:
        parser.error("--seed must not be negative")
    if not arguments.models:
        parser.error("--models names none")
    return arguments


def _measure(arguments: argparse.Namespace, meet: Meet) -> list[Figure]:
    if arguments.command == "bench":
        rows = [row for name, row in quantized.ROWS.items() if name in arguments.models]
        models = [model for name, model in wide.ROWS.items() if name in arguments.models]
        # These two sets have many models, so their turns are shorter.
        brisk = replace(meet, track=replace(meet.track, seconds=meet.track.seconds / 2))
        figures = wide.measure(brisk, models, arguments.peers, arguments.inputs)
        if meet.models:
            figures += targets.models(meet, arguments.peers)
        # These rows name their own precision.
        brisk = replace(brisk, track=replace(brisk.track, precision="fp32"))
        return figures + quantized.measure(brisk, rows, arguments.peers)
    figures = []
    for name in arguments.only:
        try:
            figures.extend(targets.OTHERS[name](meet))
        except braid.BraidError as error:
            figures.append(Figure(False, f"{name}: {error}"))
    return figures


def _run(arguments: argparse.Namespace) -> bool:
    worker = arguments.braid or braid.build("tools/benchmarks", "worker")
    track = Track(
        worker.resolve(),
        arguments.threads,
        arguments.rounds,
        arguments.seconds,
        arguments.precision,
        arguments.avx2,
    )
    models = [MODELS[name] for name in arguments.models if name in MODELS]
    counts_flops = bool(models) or not wide.ROWS.keys().isdisjoint(arguments.models)
    measures_peak = counts_flops and not arguments.fma_peak
    peak_program = braid.build("tools/benchmarks", "fma_peak") if measures_peak else None
    if arguments.command == "targets" and "tuning" in arguments.only:
        arguments.tuner = (arguments.tuner or braid.build()).resolve()
    arguments.out.mkdir(parents=True, exist_ok=True)
    track.take_cores()
    peak = track.fma_peak(peak_program) if peak_program else arguments.fma_peak or 0
    print(f"{track.caption()}.{f' The FMA peak is {peak:.0f} GFLOP/s.' if peak else ''}\n")

    watch = load.Watch()
    with tempfile.TemporaryDirectory() as folder:
        workshop = Workshop(Path(folder), arguments.exporter)
        meet = Meet(
            track, workshop, peak, models, arguments.tuner, arguments.tune_seconds, arguments.seed
        )
        figures = _measure(arguments, meet)
    if races := [*meet.wide_races, *meet.fresh_races, *meet.races]:
        figures.append(report.agreement(races, track.precision))
    figures.append(watch.verdict())
    for note in meet.notes:
        print(f"NOTE {note}")
    print(*figures, sep="\n")

    document = {
        "setting": track.caption(),
        "fma_peak_gflops": peak,
        "races": [asdict(race) for race in meet.races],
        "wide_races": [asdict(race) for race in meet.wide_races],
        "fresh_races": [asdict(race) for race in meet.fresh_races],
        "quantized_races": [asdict(race) for race in meet.quantized_races],
        "notes": meet.notes,
        "targets": [asdict(figure) for figure in figures],
    }
    files = {f"{arguments.command}.json": json.dumps(document, indent=1) + "\n"}
    if (headline := Headline.of([document])).lines():
        print(*headline.lines(), sep="\n")
        files["bench.svg"] = headline.chart()
    for name, text in files.items():
        (arguments.out / name).write_text(text)
        print(f"Wrote {arguments.out / name}", file=sys.stderr)
    return all(figure.met for figure in figures)


if __name__ == "__main__":
    try:
        sys.exit(0 if _run(_parse()) else 1)
    except (braid.BraidError, OSError) as error:
        sys.exit(str(error))
