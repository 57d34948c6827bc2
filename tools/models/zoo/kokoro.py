"""The published Kokoro-82M. Its vocoder reads the phases of a spectrogram whose quiet bins hold
only rounding errors, so no two engines give one waveform. Each side of those is compared alone."""

import tempfile
from pathlib import Path

import numpy as np
import onnx

from tools.models import voices
from tools.models.figure import Figure
from tools.models.zoo import engines
from tools.models.zoo.judge import Judge

_DURATIONS = "/encoder/Round_output_0"
_PITCH = "/decoder/decoder/Unsqueeze_output_0"
_MAGNITUDES = "/decoder/decoder/generator/Sqrt_output_0"
_SPECTROGRAM = "/decoder/decoder/generator/Concat_3_output_0"
# The harmonics are sines of a running float32 sum, which reaches tens of thousands.
_HARMONICS_TOLERANCE = 1e-2


def _ending_at(outputs: list[str], folder: str) -> Path:
    model = onnx.load(voices.kokoro())
    del model.graph.output[:]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, outputs))
    path = Path(folder, "model.onnx")
    onnx.save(model, path)
    return path


def speech(judge: Judge) -> Figure:
    actual = engines.command(judge.braid, voices.kokoro())(voices.kokoro_inputs())["waveform"]
    expected = engines.reference(voices.kokoro())(voices.kokoro_inputs())["waveform"]
    finite = np.count_nonzero(np.isfinite(actual))
    return Figure(
        actual.shape == expected.shape and bool(finite == actual.size),
        f"{finite} finite samples of {actual.size}; ONNX Runtime has {expected.size}",
    )


def prosody(judge: Judge) -> Figure:
    with tempfile.TemporaryDirectory() as folder:
        return judge.outputs(_ending_at([_DURATIONS, _PITCH], folder), voices.kokoro_inputs())


def harmonics(judge: Judge) -> Figure:
    with tempfile.TemporaryDirectory() as folder:
        return judge.outputs(
            _ending_at([_MAGNITUDES], folder), voices.kokoro_inputs(), _HARMONICS_TOLERANCE
        )


def vocoder(judge: Judge) -> Figure:
    """The waveform, with ONNX Runtime's spectrogram as a further input."""
    with tempfile.TemporaryDirectory() as folder:
        path = _ending_at([_SPECTROGRAM], folder)
        spectrogram = engines.reference(path)(voices.kokoro_inputs())[_SPECTROGRAM]
        model = onnx.load(voices.kokoro())
        model.graph.input.append(
            onnx.helper.make_tensor_value_info("given", onnx.TensorProto.FLOAT, spectrogram.shape)
        )
        for node in model.graph.node:
            node.input[:] = ["given" if name == _SPECTROGRAM else name for name in node.input]
        onnx.save(model, path)
        return judge.outputs(path, voices.kokoro_inputs() | {"given": spectrogram})
