"""Times ONNX Runtime in a process of its own, so that its spinning threads end with the round."""

import argparse
import json
import statistics
import time
from pathlib import Path

import numpy as np
import onnxruntime

from tools.models.case import DataSet

_WARM_UP_RUNS = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data_set", type=Path)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--runs", type=int, required=True)
    arguments = parser.parse_args()

    # Its fastest settings: all rewrites, spinning workers, and one operator at a time, as its
    # parallel mode is slower on these models.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = onnxruntime.ExecutionMode.ORT_SEQUENTIAL
    options.intra_op_num_threads = arguments.threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "1")
    session = onnxruntime.InferenceSession(arguments.model, options, ["CPUExecutionProvider"])

    # Bound buffers keep Python's conversions and the output's allocation out of the time.
    data = DataSet(arguments.data_set)
    inputs, output = data.inputs(), np.zeros_like(data.expected())
    binding = session.io_binding()
    for name, value in inputs.items():
        binding.bind_cpu_input(name, value)
    binding.bind_ortvalue_output(
        session.get_outputs()[0].name, onnxruntime.OrtValue.ortvalue_from_numpy(output)
    )

    seconds = []
    for _ in range(_WARM_UP_RUNS + arguments.runs):
        start = time.perf_counter()
        session.run_with_iobinding(binding)
        seconds.append(time.perf_counter() - start)
    median_ms = 1000 * statistics.median(seconds[_WARM_UP_RUNS:])
    print(json.dumps({"median_ms": median_ms, "error": data.error(output)}))


if __name__ == "__main__":
    main()
