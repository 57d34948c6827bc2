"""Downloads, exports or converts each model file on first use."""

import fcntl
import hashlib
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import onnx
import torch
from huggingface_hub import hf_hub_download
from onnxruntime.transformers import float16, optimizer

from tools.models.zoo import exporters, networks
from tools.models.zoo.exporters import Network
from tools.paths import CACHE

MINILM = "Xenova/all-MiniLM-L6-v2"


def published(repository: str, name: str) -> Path:
    return Path(hf_hub_download(repository, name))


def _cached(name: str, write: Callable[[Path], None]) -> Path:
    """Keyed by the code that writes the models, and by the environment, whose name is a hash."""
    key = hashlib.sha256(Path(sys.prefix).name.encode())
    for source in (__file__, exporters.__file__, networks.__file__):
        key.update(Path(source).read_bytes())
    root = CACHE / "zoo" / key.hexdigest()[:12]
    ready, partial = root / name, root / f"{name}.partial"
    root.mkdir(parents=True, exist_ok=True)
    with (root / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not ready.exists():
            print(f"Writing {ready} (first use only)", file=sys.stderr)
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            write(partial / "model.onnx")
            partial.rename(ready)
    return ready / "model.onnx"


def exported(network: Callable[[str], Network], repository: str, exporter: str) -> Path:
    torch.set_num_threads(1)
    name = f"{Path(repository).name}-{network.__name__}-{exporter}"
    return _cached(name, lambda path: exporters.export(network(repository), exporter, path))


def minilm() -> Path:
    return published(MINILM, "onnx/model.onnx")


def minilm_int8() -> Path:
    return published(MINILM, "onnx/model_quantized.onnx")


def minilm_fp16() -> Path:
    def write(path: Path) -> None:
        onnx.save(float16.convert_float_to_float16(onnx.load(minilm()), keep_io_types=True), path)

    return _cached("minilm-fp16", write)


def minilm_optimized() -> Path:
    def write(path: Path) -> None:
        model = optimizer.optimize_model(str(minilm()), model_type="bert")
        if not model.is_fully_optimized():
            raise RuntimeError(f"the optimizer fused only {model.get_fused_operator_statistics()}")
        model.save_model_to_file(str(path))

    return _cached("minilm-optimized", write)
