"""OpenVINO through its C library, held to the job's precision and tuned for latency.

Its Python package would add to its memory, and to the time of each run.
"""

import ctypes
import sysconfig
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from tools.harness.arrays import Array, Inputs
from tools.models.bench.job import Job
from tools.models.bench.workers.tasks import Engine

_PACKAGES = Path(sysconfig.get_path("platlib"))
_LIBRARY = ctypes.CDLL(str(max(_PACKAGES.glob("openvino/libs/libopenvino_c.so.*"))))
_LIBRARY.ov_get_last_err_msg.restype = c_char_p
VERSION = max(_PACKAGES.glob("openvino-*.dist-info")).stem.partition("-")[2]

_PRECISIONS = {"fp32": "f32", "bf16": "bf16"}
_ELEMENTS: dict[int, Any] = {4: ctypes.c_float, 10: c_int64}  # By ov_element_type_e.


class _Shape(ctypes.Structure):
    _fields_ = (("rank", c_int64), ("dims", POINTER(c_int64)))


class _PartialShape(ctypes.Structure):
    _fields_ = (("least_rank", c_int64), ("most_rank", c_int64), ("dims", c_void_p))


def _call(function: str, *arguments: object) -> None:
    if getattr(_LIBRARY, function)(*arguments) != 0:
        raise RuntimeError(f"{function}: {(_LIBRARY.ov_get_last_err_msg() or b'').decode()}")


def _get(function: str, *arguments: object) -> c_void_p:
    handle = c_void_p()
    _call(function, *arguments, byref(handle))
    return handle


def _shape(value: Array) -> _Shape:
    return _Shape(value.ndim, (c_int64 * value.ndim)(*value.shape))


def _array(tensor: c_void_p) -> Array:
    """A view, which does not keep the tensor alive."""
    shape = _Shape()
    _call("ov_tensor_get_shape", tensor, byref(shape))
    extents = tuple(shape.dims[: shape.rank])
    _call("ov_shape_free", byref(shape))
    number = c_int()
    _call("ov_tensor_get_element_type", tensor, byref(number))
    element, size = _ELEMENTS[number.value], int(np.prod(extents))
    if size == 0:
        return np.empty(extents, element)
    data = ctypes.cast(_get("ov_tensor_data", tensor), POINTER(element))
    return np.ctypeslib.as_array(data, (size,)).reshape(extents)


class _OpenVino(Engine):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        core = _get("ov_core_create")
        model = _get("ov_core_read_model", core, job.model.encode(), None)
        if job.kind == "repeat":
            for name, path in job.inputs.items():
                static = _PartialShape()
                _call("ov_shape_to_partial_shape", _shape(np.load(path)), byref(static))
                _call("ov_model_reshape_input_by_name", model, name.encode(), static)
        self._types = {name: c_int() for name in (*job.inputs, *job.caches)}
        if job.kind == "decode":
            self._types["attention_mask"] = c_int()
            if job.has_positions:
                self._types["position_ids"] = c_int()
        for name, number in self._types.items():
            port = _get("ov_model_const_input_by_name", model, name.encode())
            _call("ov_port_get_element_type", port, byref(number))
        self._output_count = c_size_t()
        _call("ov_model_outputs_size", model, byref(self._output_count))

        properties = {
            "INFERENCE_PRECISION_HINT": _PRECISIONS[job.precision],
            "KV_CACHE_PRECISION": "f32",
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": str(job.threads),
        }
        if not job.rounds_activations:
            # By default it rounds to int8 whatever it multiplies by 4- or 8-bit weights.
            properties["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = "0"
        words = [word.encode() for pair in properties.items() for word in pair]
        compiled = c_void_p()
        count = c_size_t(len(words))
        _call("ov_core_compile_model", core, model, b"CPU", count, byref(compiled), *words)
        _LIBRARY.ov_model_free(model)
        # Two requests alternate, so that one's outputs are the other's inputs with no copy.
        self._requests = [
            _get("ov_compiled_model_create_infer_request", compiled)
            for _ in range(2 if job.kind == "decode" else 1)
        ]

    def run(self, inputs: Inputs) -> list[Array]:
        self._requests.reverse()
        request = self._requests[0]
        for name, value in inputs.items():
            tensor = _get(
                "ov_tensor_create_from_host_ptr",
                self._types[name],
                _shape(value),
                c_void_p(value.ctypes.data),
            )
            _call("ov_infer_request_set_tensor", request, name.encode(), tensor)
            _LIBRARY.ov_tensor_free(tensor)
        self.run_bound()
        outputs = []
        for index in range(self._output_count.value):
            tensor = _get("ov_infer_request_get_output_tensor_by_index", request, c_size_t(index))
            outputs.append(_array(tensor))
            _LIBRARY.ov_tensor_free(tensor)
        return outputs

    def run_bound(self) -> None:
        _call("ov_infer_request_infer", self._requests[0])


def load(job: Job) -> Engine:
    return _OpenVino(job)
