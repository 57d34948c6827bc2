"""NumPy, for a model that is one MatMul."""

import numpy as np
import onnx
from onnx import numpy_helper

from tools.harness.arrays import Array, Inputs
from tools.models.bench.job import Job
from tools.models.bench.workers.tasks import Engine

VERSION = np.__version__


class _NumPy(Engine):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        graph = onnx.load(job.model).graph
        if [node.op_type for node in graph.node] != ["MatMul"]:
            raise ValueError(f"{job.model} is not one MatMul")
        self._names = list(graph.node[0].input)
        self._constants = {t.name: numpy_helper.to_array(t).copy() for t in graph.initializer}

    def run(self, inputs: Inputs) -> list[Array]:
        self._a, self._b = ((self._constants | inputs)[name] for name in self._names)
        return [self._a @ self._b]

    def run_bound(self) -> None:
        np.matmul(self._a, self._b, out=self._outputs[0])


def load(job: Job) -> Engine:
    return _NumPy(job)
