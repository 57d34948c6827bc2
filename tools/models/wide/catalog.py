"""The wide set: float32 models of many kinds, each exported once with its extents left open."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from tools.harness.arrays import Inputs, error
from tools.models import catalog, voices
from tools.models.bench import environments
from tools.models.case import TOLERANCE
from tools.models.wide import distances, requests


@dataclass(frozen=True)
class Model:
    title: str
    file: Callable[[], Path]  # Exports or downloads it on first use.
    draw: requests.Draw
    distance: distances.Distance = error
    tolerance: float = TOLERANCE

    def usual_request(self) -> Inputs:
        return self.draw(np.random.default_rng(1), fresh=False)  # Detectors are fitted to seed 0.


def _exported(network: str) -> Callable[[], Path]:
    return partial(environments.printed_path, "zoo", "tools.models.wide.export", network)


def _detector(title: str, network: str, draw: requests.Draw) -> Model:
    return Model(title, _exported(f"detectors.{network}"), draw, distances.detections)


def _minilm() -> Path:
    return catalog.prepare(catalog.MINILM).model


def _smollm2() -> Path:
    repository = "HuggingFaceTB/SmolLM2-135M-Instruct"
    return environments.exported("causal_decoder", repository, "torchscript")


_PIPER_TOLERANCE = 1e-3  # ONNX Runtime's own rewrites move the waveform by over 1e-4.
_PHOTOS = requests.images(224)
MODELS = {
    "resnet18": Model("ResNet-18, batch 8", _exported("images.resnet18"), requests.images(224, 8)),
    "resnet50": Model("ResNet-50", _exported("images.resnet50"), _PHOTOS),
    "mobilenetv2": Model("MobileNetV2", _exported("images.mobilenetv2"), _PHOTOS),
    "mobilenetv3": Model("MobileNetV3", _exported("images.mobilenetv3"), _PHOTOS),
    "efficientnet": Model("EfficientNet-B0", _exported("images.efficientnet"), _PHOTOS),
    "convnext": Model("ConvNeXt-tiny", _exported("images.convnext"), _PHOTOS),
    "swin": Model("Swin-tiny", _exported("images.swin"), requests.batches(224)),
    "unet": Model("U-Net, 256", _exported("images.unet"), requests.images(256, step=16)),
    "deeplabv3": Model("DeepLabV3, 512", _exported("images.deeplabv3"), requests.images(512)),
    "ssdlite": _detector("SSDlite", "ssdlite", requests.scenes(320)),
    "yolo": _detector("YOLO with NMS, 640", "yolo", requests.scenes(640, 32)),
    "faster-rcnn": _detector("Faster R-CNN", "faster_rcnn", requests.scenes(320)),
    "minilm": Model("MiniLM, 128 tokens", _minilm, requests.passage),
    "smollm2": Model("SmolLM2-135M, a token", _smollm2, requests.decoder_token(_smollm2, 30, 3)),
    "lstm": Model("LSTM, 500 steps", _exported("sequences.lstm"), requests.frames),
    "wav2vec2": Model("wav2vec2-base, 5 s", _exported("sequences.wav2vec2"), requests.audio),
    "whisper-encoder": Model(
        "Whisper-tiny encoder", _exported("sequences.whisper_encoder"), requests.spectrogram
    ),
    "whisper-decoder": Model(
        "Whisper-tiny, a token", _exported("sequences.whisper_decoder"), requests.whisper_token
    ),
    "piper": Model(
        "Piper, a sentence",
        voices.piper,
        requests.speech(voices.piper_inputs, 60),
        tolerance=_PIPER_TOLERANCE,
    ),
    "kokoro": Model(
        "Kokoro, a phrase",
        voices.kokoro,
        requests.speech(voices.kokoro_inputs, 17),
        distances.lengths,
    ),
    "dlrm-ragged": Model(
        "DLRM, ragged bags", _exported("ranking.dlrm_ragged"), requests.ragged_bags
    ),
    "dlrm-fixed": Model("DLRM, fixed bags", _exported("ranking.dlrm_fixed"), requests.fixed_bags),
}
