"""Recurrent layers and Fourier transforms."""

from functools import partial
from typing import Any

import numpy as np

from tools.models.sweep.entry import Entry
from tools.models.sweep.graph import F32, I64, Graph

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_RATE = 16_000


def _recurrent(g: Graph, steps: int, batch: int = 1, directions: int = 1) -> None:
    width, hidden = g.extent(64, 256), g.extent(64, 256)
    rows = _GATES[g.op] * hidden
    weights = [g.weights((directions, rows, depth), 2 * depth) for depth in (width, hidden)]
    attributes: dict[str, Any] = {"linear_before_reset": 1} if g.op == "GRU" else {}
    attributes["direction"] = "forward" if directions == 1 else "bidirectional"
    bias = g.weights((directions, 2 * rows), hidden)
    g.run(g.data((steps, batch, width)), *weights, bias, hidden_size=hidden, **attributes)


def _stft(g: Graph, samples: int, frame: int, hop: int) -> None:
    window = g.constant(np.hanning(frame).astype(g.dtype))
    g.run(g.data((1, samples, 1)), g.scalar(hop, I64), window)


def _dft(g: Graph, lengths: tuple[int, int], parts: int, **attributes: Any) -> None:
    g.run(g.data((g.extent(4, 32), g.pick(*lengths), parts)), **attributes)


def _window(g: Graph) -> None:
    g.run(g.feed(np.array(g.extent(400, 4096))))


def _mel(g: Graph) -> None:
    bins, frame = g.feed(np.array(g.extent(40, 128))), g.scalar(g.pick(512, 2048), I64)
    g.run(bins, frame, g.scalar(_RATE, I64), g.scalar(0, F32), g.scalar(_RATE / 2 - 100, F32))


ENTRIES = (
    Entry("RNN GRU LSTM", "", lambda g: _recurrent(g, g.extent(24, 200))),
    Entry("RNN GRU LSTM", "batched", lambda g: _recurrent(g, g.extent(12, 48), g.extent(16))),
    Entry("GRU LSTM", "both ways", lambda g: _recurrent(g, g.extent(24, 100), directions=2)),
    Entry("STFT", "frames of 400", lambda g: _stft(g, g.extent(2000, _RATE), 400, 160)),
    Entry("STFT", "frames of 2048", lambda g: _stft(g, g.extent(6000, 3 * _RATE), 2048, 512)),
    Entry("DFT", "real", partial(_dft, lengths=(256, 2048), parts=1, onesided=1)),
    Entry("DFT", "complex inverse", partial(_dft, lengths=(256, 1024), parts=2, inverse=1)),
    # ONNX Runtime is that far from NumPy's float64 transform.
    Entry("DFT", "prime length", partial(_dft, lengths=(101, 1009), parts=2), tolerance=5e-4),
    Entry("BlackmanWindow HammingWindow HannWindow", "", _window),
    Entry("MelWeightMatrix", "", _mel),
)
