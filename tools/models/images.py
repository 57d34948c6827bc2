"""Seeded inputs for image classifiers, and the proof that a classifier responds to them."""

import numpy as np
import onnx

from tools.harness.arrays import Array, error
from tools.models.case import TOLERANCE, Case

IMAGE_SHAPE = (1, 3, 224, 224)

# A model whose logits barely depend on its input would pass with its early layers broken.
_MINIMUM_RESPONSE = 100 * TOLERANCE


def _image(rng: np.random.Generator) -> Array:
    """Noise at several scales. Pooling would average plain white noise to the same features."""
    batch, channels, size, _ = IMAGE_SHAPE
    image = np.zeros(IMAGE_SHAPE)
    for cells in (1, 2, 7, 28, size):
        noise = rng.standard_normal((batch, channels, cells, cells))
        image += np.kron(noise, np.ones((size // cells, size // cells)))
    return np.asarray(image / image.std(), np.float32)


def response(case: Case) -> float:
    """How far a change of image moves the logits, as a share of their range."""
    first, second = (data.expected() for data in case.data_sets())
    return error([second], [first])


def write(case: Case, model: onnx.ModelProto) -> None:
    onnx.save(model, case.model)
    onnx.checker.check_model(case.model)
    weights = {tensor.name for tensor in model.graph.initializer}
    (name,) = (value.name for value in model.graph.input if value.name not in weights)
    rng = np.random.default_rng(0)
    case.record([{name: _image(rng)}, {name: _image(rng)}])
    if not _MINIMUM_RESPONSE <= (moved := response(case)) < np.inf:
        raise RuntimeError(
            f"{model.graph.name}: another image moves the logits by {moved:.1e} of their range, "
            f"and a meaningful check needs {_MINIMUM_RESPONSE:.0e}"
        )
