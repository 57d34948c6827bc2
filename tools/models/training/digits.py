"""examples/train.cc on scikit-learn's copy of UCI's handwritten digits, by Alpaydin and Kaynak."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from sklearn.datasets import load_digits

from tools.models import braid
from tools.models.figure import Figure
from tools.models.training import programs

_PERCENT, _STEPS, _DRIFT = 97, 20, 1e-4


def check(folder: Path) -> Iterator[Figure]:
    pixels, labels = load_digits(return_X_y=True)
    table, model = folder / "digits.csv", folder / "digits.onnx"
    np.savetxt(table, np.column_stack([pixels, labels]), fmt="%d", delimiter=",")
    train = [braid.build("examples", "train"), table, model]
    runs = {
        "one rank": [*train, "cpu"],
        "two devices": [*train, "cpu:0,cpu:1"],
        "two processes": [programs.MPIEXEC, "-n", 2, *train, "cpu"],
    }
    alone = None
    for title, command in runs.items():
        output = programs.output_of(command)
        verdict = output.splitlines()[-1]
        percent = float(verdict.partition("%")[0])
        yield Figure(percent >= _PERCENT, f"{title}: {verdict} (target {_PERCENT}%)")
        losses = np.array(re.findall(r"loss (\S+)", output)[:_STEPS], float)
        if alone is None:
            alone = losses
            continue
        drift = np.abs(losses - alone).max()
        text = f"{title}: {_STEPS} losses within {drift:.0e} of one rank's (target {_DRIFT})"
        yield Figure(drift <= _DRIFT, text)

    onnx.checker.check_model(model, full_check=True)
    images = pixels.reshape(-1, 1, 8, 8).astype(np.float32)
    (answers,) = onnxruntime.InferenceSession(model).run(None, {"image": images})
    percent = 100 * np.mean(answers == labels)
    yield Figure(
        percent >= _PERCENT, f"ONNX Runtime gets {percent:.1f}% of all with the saved model"
    )
