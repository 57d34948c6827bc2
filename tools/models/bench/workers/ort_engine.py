"""ONNX Runtime at its fastest, or as the reference."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from tools.harness import reference
from tools.harness.arrays import Array, Inputs
from tools.models.bench import flops
from tools.models.bench.job import Job
from tools.models.bench.workers.tasks import Engine

VERSION = onnxruntime.__version__


def _options(job: Job) -> Any:
    options = reference.options() if job.mode == "reference" else onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = job.threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "1")
    if job.exact_sums:
        options.add_session_config_entry("session.x64quantprecision", "1")
    if job.mode == "parallel":
        # Two pools of `threads` each would spin against one another on the same cores.
        options.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
        options.inter_op_num_threads, options.intra_op_num_threads = job.threads, 1
    elif job.mode == "reference":
        # The profile leaves out the shapes of packed weights.
        options.add_session_config_entry("session.disable_prepacking", "1")
        options.enable_profiling = True
        options.profile_file_prefix = str(Path(next(iter(job.inputs.values()))).parent / "profile")
    return options


def _session(job: Job, options: Any) -> Any:
    return onnxruntime.InferenceSession(job.model, options, ["CPUExecutionProvider"])


class _OnnxRuntime(Engine):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.setting = job.mode
        self._session = _session(job, _options(job))

    def run(self, inputs: Inputs) -> list[Array]:
        return list(self._session.run(None, inputs))

    def bind(self, inputs: Inputs) -> None:
        """Bound buffers keep Python's conversions and the outputs' allocation out of the time."""
        super().bind(inputs)
        self._binding = self._session.io_binding()
        for name, value in inputs.items():
            self._binding.bind_cpu_input(name, value)
        for output, value in zip(self._session.get_outputs(), self._outputs, strict=True):
            buffer = onnxruntime.OrtValue.ortvalue_from_numpy(value)
            self._binding.bind_ortvalue_output(output.name, buffer)

    def run_bound(self) -> None:
        self._session.run_with_iobinding(self._binding)

    def count(self, what: str) -> int:
        if what == "flops":
            return flops.of_last_run(json.loads(Path(self._session.end_profiling()).read_bytes()))
        if what == "steps":
            import onnx  # Only now, so that no figure of memory includes it.

            with tempfile.TemporaryDirectory() as folder:
                options = _options(self.job)
                options.optimized_model_filepath = str(Path(folder, "model.onnx"))
                _session(self.job, options)
                return len(onnx.load(options.optimized_model_filepath).graph.node)
        return super().count(what)


class _SharedCache(_OnnxRuntime):
    """One buffer is both past and present, as onnxruntime-genai binds them."""

    def empty_cache(self) -> None:
        self._binding = self._session.io_binding()
        self._logits, *presents = (output.name for output in self._session.get_outputs())
        # Binding an output again keeps its place, so the logits stay first.
        self._binding.bind_output(self._logits)
        for (past, empty), present in zip(self.job.caches.items(), presents, strict=True):
            self._cache[past] = np.zeros((*empty[:2], self.job.capacity, empty[3]), np.float32)
            buffer = onnxruntime.OrtValue.ortvalue_from_numpy(self._cache[past])
            self._binding.bind_ortvalue_input(past, buffer)
            self._binding.bind_ortvalue_output(present, buffer)

    def step(self, tokens: Inputs) -> Array:
        for name, value in tokens.items():
            self._binding.bind_cpu_input(name, value)
        # Drops the previous logits, which may have another shape.
        self._binding.bind_output(self._logits)
        self.run_bound()
        return np.asarray(self._binding.get_outputs_as_ortvaluevector()[0].numpy())


def load(job: Job) -> Engine:
    return _SharedCache(job) if job.shares_cache else _OnnxRuntime(job)
