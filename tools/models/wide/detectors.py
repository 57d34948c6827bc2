"""Detectors with seeded weights. Their thresholds are fitted, so that they keep tens of boxes."""

from typing import Any

import numpy as np
import torch
import torchvision

from tools.models.quantized.networks import Yolo
from tools.models.wide import pixels, seeded
from tools.models.zoo.exporters import Network, Tensors

_OUTPUTS = {name: {0: "detections"} for name in ("boxes", "scores", "labels")}
_YOLO_STRIDES, _YOLO_OVERLAP, _YOLO_CLASS_GAP = (8, 16, 32), 0.45, 4096


def _scenes(count: int, size: int) -> Any:
    rng = np.random.default_rng(0)
    return torch.from_numpy(np.stack([pixels.scene(rng, size, size) for _ in range(count)]))


def _threshold(scores: Any, candidates: int) -> float:
    """The score that so many candidates of an image pass on average. Axis 0 counts the images."""
    return float(scores.flatten().topk(candidates * len(scores)).values[-1])


def _from_torchvision(model: Any, example: Any) -> Network:
    def compute(tensors: Tensors) -> list[Any]:
        found = model([tensors["image"]])[0]
        return [found[name] for name in _OUTPUTS]

    return Network(model, compute, {"image": (example, {1: "height", 2: "width"})}, _OUTPUTS)


@torch.no_grad()  # type: ignore[untyped-decorator]
def ssdlite() -> Network:
    model = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
    images = _scenes(8, 320)

    def scores() -> Any:
        features = model.backbone(2 * images - 1)
        return model.head(list(features.values()))["cls_logits"].softmax(-1)[..., 1:]

    seeded.fit_statistics(model, scores)
    model.score_thresh = _threshold(scores(), 200)
    return _from_torchvision(model, images[0])


@torch.no_grad()  # type: ignore[untyped-decorator]
def faster_rcnn() -> Network:
    """It scales images to 320 pixels, and classifies 150 proposals."""
    detection = torchvision.models.detection
    model = detection.fasterrcnn_mobilenet_v3_large_320_fpn(weights_backbone=None)
    images = _scenes(4, 320)
    seeded.fit_statistics(model, lambda: model(list(images)))
    predictor, logits = model.roi_heads.box_predictor.cls_score, []
    with predictor.register_forward_hook(lambda _module, _inputs, output: logits.append(output)):
        model(list(images))
    # Standardized logits let the classes differ from box to box.
    mean, deviation = logits[0].mean(0), logits[0].std(0)
    predictor.weight /= deviation[:, None]
    predictor.bias.sub_(mean).div_(deviation)
    scores = ((logits[0] - mean) / deviation).softmax(-1)[:, 1:]
    model.roi_heads.score_thresh = _threshold(scores.reshape(len(images), -1), 80)
    return _from_torchvision(model, images[0])


def _yolo_boxes(distances: Any, height: Any, width: Any) -> Any:
    """From each cell's distances to the four sides, which count cells, to corners in pixels."""
    centres, strides = [], []
    for stride in _YOLO_STRIDES:
        rows, columns = (torch.arange(side // stride).float() + 0.5 for side in (height, width))
        y, x = torch.meshgrid(rows, columns, indexing="ij")
        centres.append(torch.stack([x.flatten(), y.flatten()]))
        strides.append(torch.full_like(x.flatten(), stride))
    centre = torch.cat(centres, 1)
    return (torch.cat([centre - distances[:2], centre + distances[2:]]) * torch.cat(strides)).T


@torch.no_grad()  # type: ignore[untyped-decorator]
def yolo() -> Network:
    """The sides of an image are multiples of 32."""
    model, images = Yolo(), _scenes(2, 640)
    seeded.fit_statistics(model, lambda: model(images))
    threshold = _threshold(model(images)[:, 4:].amax(1), 200)

    def compute(tensors: Tensors) -> list[Any]:
        image = tensors["image"]
        cells = model(image[None])[0]
        boxes, (scores, labels) = _yolo_boxes(cells[:4], *image.shape[1:]), cells[4:].max(0)
        passed = scores > threshold
        boxes, scores, labels = boxes[passed], scores[passed], labels[passed]
        # Moved apart, the classes do not suppress one another.
        kept = torchvision.ops.nms(boxes + labels[:, None] * _YOLO_CLASS_GAP, scores, _YOLO_OVERLAP)
        return [boxes[kept], scores[kept], labels[kept]]

    return Network(model, compute, {"image": (images[0], {1: "height", 2: "width"})}, _OUTPUTS)
