"""Holds models that are split over several ranks to their results on one device."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from tools.harness import arrays
from tools.harness.arrays import Inputs
from tools.models import catalog, plan_figures
from tools.models.braid import Braid
from tools.models.case import TOLERANCE, Case, DataSet
from tools.models.figure import Figure

Checks = Iterator[tuple[str, Callable[[], Figure]]]

CNNS = (catalog.RESNET50, "light_squeezenet")

_MODES = ("tensor", "data")
_WEIGHT_SHARE = 0.55


def _few_tokens(case: Case) -> Inputs:
    """Five short rows, one of them padded, which 2, 3 and 4 ranks all share unevenly."""
    return {name: value[:5, :8] for name, value in case.data_set("8x128").inputs().items()}


def _many_tokens(case: Case) -> Inputs:
    """Enough for the matmuls to be split into chunks."""
    return case.data_set("8x128").inputs()


def _three_images(case: Case) -> Inputs:
    first, second = (data.inputs() for data in case.data_sets())
    return {name: np.concatenate([first[name], second[name], -first[name]]) for name in first}


def _with_open_batch(case: Case, inputs: Inputs, folder: Path) -> Case:
    """A copy of a model that is declared for one image."""
    model = onnx.load(case.model)
    del model.graph.value_info[:]
    for value in (*(v for v in model.graph.input if v.name in inputs), *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(model, Case(folder).model)
    return Case(folder)


def _agrees(ranks: Braid, case: Case, mode: str, make: Callable[[Case], Inputs]) -> Figure:
    inputs, is_cnn = make(case), case.folder.name in CNNS
    alone = replace(ranks, devices=ranks.devices.split(",")[0], processes=1)
    with tempfile.TemporaryDirectory() as folder:
        data = DataSet(Path(folder))
        if is_cnn:
            case = _with_open_batch(case, inputs, data.folder)
        for position, (name, value) in enumerate(inputs.items()):
            tensor = numpy_helper.from_array(value, name)
            onnx.save_tensor(tensor, data.folder / f"input_{position}.pb")
        expected = alone.run(case, data)
        error = arrays.error([ranks.run(case, data, parallel=mode)], [expected], arrays.absolute)
        plan = ranks.plan(case, data, parallel=mode)
        shape = data.shape()
    # Ranks that each computed everything would agree too.
    collectives = plan_figures.collectives(plan, rank=0)
    limit = TOLERANCE * (arrays.value_range(expected) if is_cnn else 1)
    return Figure(
        error <= limit and collectives > 0 and plan.get("ranks") == ranks.count(),
        f"error {error:.1e} at {shape} (at most {limit:.1e}); {collectives} collectives",
    )


def _layer_bytes(case: Case) -> int:
    """Of all the weights but the embedding tables."""
    graph = onnx.load(case.model).graph
    tables = {node.input[0] for node in graph.node if node.op_type == "Gather"}
    weights = (numpy_helper.to_array(t) for t in graph.initializer if t.name not in tables)
    return sum(weight.nbytes for weight in weights if weight.dtype == np.float32)


def _weight_share(pair: Braid, case: Case) -> Figure:
    plan = pair.plan(case, case.data_set("1x16"), parallel="tensor")
    whole = _layer_bytes(case)
    shares = [plan_figures.layer_weight_bytes(plan, rank) / whole for rank in (0, 1)]
    sums = plan_figures.collectives(plan, rank=0)
    return Figure(
        max(shares) <= _WEIGHT_SHARE and sum(shares) >= 1,
        f"{shares[0]:.1%} and {shares[1]:.1%} of {whole:,} bytes (at most {_WEIGHT_SHARE:.0%}); "
        f"{sums} collectives",
    )


def _each_mode(ranks: Braid, case: Case, *makers: Callable[[Case], Inputs]) -> Checks:
    where = f"mpiexec -n {ranks.processes}" if ranks.processes > 1 else ranks.devices
    for mode in _MODES:
        for make in makers:
            yield f"{mode} on {where}", partial(_agrees, ranks, case, mode, make)


def on_cpus(braid: Braid, name: str, case: Case) -> Checks:
    pair = replace(braid, devices="cpu:0,cpu:1")
    if name in CNNS:
        yield from _each_mode(pair, case, _three_images)
    if name == catalog.MINILM:
        yield "weight share", partial(_weight_share, pair, case)
        yield from _each_mode(pair, case, _few_tokens, _many_tokens)
        yield from _each_mode(replace(braid, processes=2), case, _few_tokens)
        yield from _each_mode(replace(braid, processes=3), case, _many_tokens)


def on_modelled_gpus(binary: Path) -> Checks:
    case = catalog.prepare(catalog.MINILM)
    for count in (2, 4):
        devices = ",".join(f"cuda:{index}" for index in range(count))
        yield from _each_mode(Braid(binary, devices), case, _few_tokens)
