"""Jobs on the files of `tools/models/run quantize`, and on their realistic inputs."""

import functools
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx

from tools.harness.arrays import Array, Inputs
from tools.models.bench import environments, workloads
from tools.models.bench.job import Job
from tools.models.bench.meet import Meet
from tools.models.bench.process import ORT
from tools.models.case import Case

TEXT = "text"  # The inputs of decoders.

# A decoder's error is over this many stretches of the text. Each is a prompt, then single tokens.
_STRETCHES, _PROMPT, _STRETCH = 8, 16, 32
_PAST, _PRESENT = "past_key_values", "present"
_INT8_ACCURACY_LEVEL = 4


@functools.cache
def _file(name: str) -> Path:
    return environments.printed_path("quantizers", "tools.models.quantized.main", name)


def arrays(inputs: str) -> Inputs:
    """The first axis of each counts the requests."""
    return dict(np.load(_file(inputs)))


def _requests(inputs: str) -> list[Inputs]:
    stacked = arrays(inputs)
    rows = zip(*stacked.values(), strict=True)
    return [dict(zip(stacked, values, strict=True)) for values in rows]


def _caches(graph: onnx.GraphProto, model: Path) -> dict[str, list[int]]:
    """A file may leave the width of a head symbolic. The inputs recorded beside it then tell."""
    shapes = {v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in graph.input}
    for data in Case(model.parent).data_sets():
        shapes |= {name: list(value.shape) for name, value in data.inputs().items()}
    names = (value.name.replace(_PRESENT, _PAST) for value in graph.output[1:])
    return {name: [1, shapes[name][1], 0, shapes[name][3]] for name in names}


@dataclass(frozen=True)
class Jobs:
    meet: Meet
    _expected: dict[tuple[str, str], list[Array]] = field(default_factory=dict)

    def timed(self, model: str, inputs: str) -> Job:
        path, request = _file(model), _requests(inputs)[0]
        graph = onnx.load(path, load_external_data=False).graph
        levels = (a.i for node in graph.node for a in node.attribute if a.name == "accuracy_level")
        if inputs == TEXT:
            request = {"input_ids": request["input_ids"][:, : workloads.STARTING_TOKENS]}
        job = self.meet.workshop.job_of(path, request)
        job = replace(job, rounds_activations=_INT8_ACCURACY_LEVEL in levels)
        if inputs != TEXT:
            return job
        return replace(
            workloads.decoding(job, _caches(graph, path)),
            has_positions=any(value.name == "position_ids" for value in graph.input),
            shares_cache=any(node.op_type == "GroupQueryAttention" for node in graph.node),
        )

    def samples(self, job: Job, inputs: str) -> list[Job]:
        """The job on each request. All have its shapes, to which OpenVINO is fixed."""
        requests = _requests(inputs)
        if inputs == TEXT:
            stretches = np.array_split(requests[0]["input_ids"], _STRETCHES, axis=1)
            requests = [{"input_ids": ids[:, :_STRETCH]} for ids in stretches]
            job = replace(job, prompt=_PROMPT)
        files = (self.meet.workshop.job_of(Path(job.model), r).inputs for r in requests)
        return [replace(job, inputs=sample) for sample in files]

    def expected(self, model: str, inputs: str) -> list[Array]:
        """ONNX Runtime's outputs for the samples, from a float32 model."""
        if (model, inputs) not in self._expected:
            samples = self.samples(self.timed(model, inputs), inputs)
            with self.meet.track.start(ORT, samples[0]) as worker:
                self._expected[model, inputs] = worker.outputs_for(samples)
        return self._expected[model, inputs]
