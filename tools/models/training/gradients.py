"""`braid run --grad` against PyTorch's autograd."""

import copy
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import timm
import torch
import transformers
from torch.nn import functional

from tools.models import braid
from tools.models.figure import Figure
from tools.models.training import programs

_LIMIT = 1e-3
# A gradient below this share of the model's widest is zero but for rounding, as a key's bias has.
_NOTHING = 1e-9


class _Encoder(torch.nn.Module):  # type: ignore[misc]
    """Pretrained MiniLM, whose first token's first features are taken for logits."""

    def __init__(self) -> None:
        super().__init__()
        self.body = transformers.AutoModel.from_pretrained(
            "sentence-transformers/all-MiniLM-L6-v2", add_pooling_layer=False
        )

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(self.body(ids, mask)[0][:, 0, :10], labels)


class _ResNet(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.body = timm.create_model("resnet18")
        # The exporter would merge parameters that are equal, and zeros would cut off whole blocks.
        with torch.no_grad():
            for tensor in self.body.state_dict().values():
                if tensor.ndim == 1:
                    tensor.copy_(tensor.round().clamp(max=1) * 0.5 + 0.3 * torch.rand_like(tensor))

    def forward(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(self.body(images), labels)


def _compare(
    title: str, model: torch.nn.Module, inputs: dict[str, torch.Tensor], folder: Path
) -> Figure:
    folder.mkdir(exist_ok=True)
    path = folder / "model.onnx"
    programs.export(model.eval(), inputs, path)
    flags = []
    for name, tensor in inputs.items():
        np.save(folder / f"{name}.npy", tensor.numpy())
        flags.append(f"--input={name}={folder / name}.npy")
    programs.output_of([braid.build(), "run", path, *flags, "--grad=loss", f"--out={folder}"])

    exact = copy.deepcopy(model).double()
    exact(*(x.double() if x.is_floating_point() else x for x in inputs.values())).backward()
    expected = {name: weight.grad.numpy() for name, weight in exact.named_parameters()}
    initializers = onnx.load(path).graph.initializer
    names = [each.name for each in initializers if each.data_type == onnx.TensorProto.FLOAT]
    widest = max(np.ptp(gradient) for gradient in expected.values())
    errors = {}
    for name, gradient in expected.items():
        actual = np.load(folder / f"grad_{names.index(name)}.npy")
        span = np.ptp(gradient) if np.ptp(gradient) > _NOTHING * widest else widest
        errors[name] = float(np.nan_to_num(np.abs(actual - gradient).max() / span, nan=np.inf))
    worst = max(errors, key=errors.__getitem__)
    text = f"{title}: {len(errors)} gradients within {errors[worst]:.1e} of their range ({worst})"
    return Figure(errors[worst] <= _LIMIT, f"{text} (target {_LIMIT})")


def check(folder: Path) -> Iterator[Figure]:
    torch.manual_seed(0)
    mask = (torch.arange(32) < torch.tensor([[32], [20], [7]])).long()
    text = {"ids": torch.randint(1000, 30000, (3, 32)), "mask": mask, "labels": torch.arange(3)}
    yield _compare("MiniLM", _Encoder(), text, folder / "minilm")
    images = {"images": torch.randn(2, 3, 224, 224), "labels": torch.tensor([3, 700])}
    yield _compare("ResNet-18", _ResNet(), images, folder / "resnet18")
