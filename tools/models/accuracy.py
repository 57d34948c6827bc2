"""Holds Braid's results and plans for real models to their targets."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from tools.harness.arrays import absolute, error, value_range
from tools.models import catalog, parallel, plan_figures
from tools.models.braid import Braid
from tools.models.case import TOLERANCE, Case, DataSet
from tools.models.figure import Figure, attempt

_ARENA_RATIO = 1.15


def tolerance(name: str, data: DataSet) -> float:
    """Absolute for MiniLM, whose output is normalized. For logits, a share of their range."""
    return TOLERANCE if name == catalog.MINILM else TOLERANCE * value_range(data.expected())


def _embeddings(braid: Braid, case: Case, streams: int) -> Figure:
    # `check` runs the shapes on one session, but reports no figure when they pass.
    braid.check(case, streams=streams, rtol=0, atol=TOLERANCE)
    errors = {
        data.shape(): error([braid.run(case, data, streams=streams)], [data.expected()], absolute)
        for data in case.data_sets()
    }
    listed = ", ".join(f"{worst:.1e} at {shape}" for shape, worst in errors.items())
    return Figure(max(errors.values()) <= TOLERANCE, f"error {listed} (at most {TOLERANCE:.0e})")


def _logits(braid: Braid, case: Case, streams: int) -> Figure:
    sets = case.data_sets()
    actual = [braid.run(case, data, streams=streams) for data in sets]
    worst = error(actual, [data.expected() for data in sets])
    return Figure(worst <= TOLERANCE, f"error {worst:.1e} of the range (at most {TOLERANCE:.0e})")


def _spread(braid: Braid, case: Case, streams: int) -> Figure:
    used = plan_figures.compute_streams_used(braid.plan(case, case.data_sets()[0], streams=streams))
    return Figure(used == streams, f"{used} have steps (exactly {streams})")


def _arena(braid: Braid, case: Case, shape: str) -> Figure:
    plan = braid.plan(case, case.data_set(shape), streams=1)
    arena, live = plan_figures.arena_bytes(plan), plan_figures.peak_live_bytes(plan)
    return Figure(
        live <= arena <= _ARENA_RATIO * live,
        f"{arena / live:.3f}x of {live:,} peak live bytes (at most {_ARENA_RATIO}x)",
    )


def _checks(braid: Braid, name: str) -> Iterator[tuple[str, Callable[[], Figure]]]:
    case = catalog.prepare(name)
    compare, counts = (_embeddings, (1, 2, 3, 4)) if name == catalog.MINILM else (_logits, (1, 4))
    for streams in counts:
        yield f"--streams {streams}", partial(compare, braid, case, streams)
    if name == catalog.GOOGLENET:
        yield "streams", partial(_spread, braid, case, 4)
    if name in catalog.HEADLINE_SHAPES:
        yield "arena", partial(_arena, braid, case, catalog.HEADLINE_SHAPES[name])
    yield from parallel.on_cpus(braid, name, case)


def check(braid: Braid, names: Sequence[str]) -> bool:
    results = []
    for name in names:
        for label, measure in _checks(braid, name):
            figure = attempt(measure)
            results.append(figure.met)
            print(f"{'PASS' if figure.met else 'FAIL'} {name:<19} {label:<22} {figure.text}")
    print(f"{results.count(True)} passed, {results.count(False)} failed")
    return all(results)
