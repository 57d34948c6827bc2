"""Prints the requests a second that a peer serves in its best set-up for throughput."""

import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import openvino

from tools.harness.arrays import Inputs

_WARM_UP_SECONDS = 0.3


def _rate(serve: Callable[[float], int], seconds: float) -> float:
    """`serve` makes requests until the given time, and counts them."""
    serve(time.perf_counter() + _WARM_UP_SECONDS)
    start = time.perf_counter()
    return serve(start + seconds) / (time.perf_counter() - start)


def _onnx_runtime(model: str, inputs: Inputs, threads: int, callers: int, seconds: float) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def call(end: float) -> int:
        count = 0
        while time.perf_counter() < end:
            session.run(None, inputs)
            count += 1
        return count

    with ThreadPoolExecutor(callers) as pool:
        return _rate(lambda end: sum(pool.map(call, [end] * callers)), seconds)


def _openvino(model: str, inputs: Inputs, streams: int, callers: int, seconds: float) -> float:
    core = openvino.Core()
    graph = core.read_model(model)
    graph.reshape({name: list(array.shape) for name, array in inputs.items()})
    settings = {
        "PERFORMANCE_HINT": "THROUGHPUT",
        "NUM_STREAMS": str(streams),
        "INFERENCE_PRECISION_HINT": "f32",
    }
    queue = openvino.AsyncInferQueue(core.compile_model(graph, "CPU", settings), callers)

    def serve(end: float) -> int:
        count = 0
        while time.perf_counter() < end:
            queue.start_async(inputs, share_inputs=True)
            count += 1
        queue.wait_all()
        return count

    return _rate(serve, seconds)


def _best(peer: str, model: str, file: str, callers: int, seconds: float) -> float:
    inputs, cores = dict(np.load(file)), len(os.sched_getaffinity(0))
    if peer == "openvino":
        return max(_openvino(model, inputs, streams, callers, seconds) for streams in (1, cores))
    set_ups = (1, cores), (1, callers), (cores, callers)
    return max(_onnx_runtime(model, inputs, *set_up, seconds) for set_up in set_ups)


if __name__ == "__main__":
    print(_best(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4]), float(sys.argv[5])))
