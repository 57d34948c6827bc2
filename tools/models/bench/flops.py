"""Counts a run's FLOPs from the shapes in ONNX Runtime's profile of the graph as written.

Only products and convolutions count, at two FLOPs for each multiplication of their definitions.
"""

import math
from collections.abc import Sequence
from typing import Any

Shape = Sequence[int]


def of_node(op: str, inputs: Sequence[Shape], output: Shape) -> int:
    match op:
        case "MatMul":
            return 2 * math.prod(output) * inputs[0][-1]
        case "Gemm":
            # Transposed or not, each element of A meets each column of the output once.
            return 2 * math.prod(inputs[0]) * output[1]
        case "Conv":
            return 2 * math.prod(output) * math.prod(inputs[1][1:])
    return 0


def _shapes(entries: Sequence[dict[str, Shape]]) -> list[Shape]:
    return [shape for entry in entries for shape in entry.values()]


def of_last_run(events: Sequence[dict[str, Any]]) -> int:
    """A run's own event follows those of its nodes."""
    last = current = 0
    for event in events:
        details = event.get("args", {})
        if event["name"] == "model_run":
            last, current = current, 0
        elif details.get("output_type_shape"):
            inputs = _shapes(details["input_type_shape"])
            current += of_node(details["op_name"], inputs, _shapes(details["output_type_shape"])[0])
    return last
