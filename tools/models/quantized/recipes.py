"""Makes each file on first use, with the tools and defaults that a user of ONNX Runtime would."""

import functools
import json
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import numpy_helper
from onnxruntime import quantization

from tools.harness import reference
from tools.harness.arrays import Inputs
from tools.models import cache, resnet
from tools.models.bench import environments
from tools.models.quantized import inputs
from tools.paths import CACHE

_SOURCES = "inputs.py", "networks.py", "recipes.py", "sentences.txt"
_BLOCK, _RECORDED_TOKENS = 32, 16
_CHECKPOINT = (
    "generation_config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
)

Writer = Callable[[Path], None]


@functools.cache
def _folder() -> Path:
    sources = [*map(Path(__file__).with_name, _SOURCES), Path(resnet.__file__)]
    return CACHE / "quantized" / cache.key(sources)


def input_file(name: str) -> Path:
    file = _folder() / name / "inputs.npz"
    return cache.prepare(file, lambda path: np.savez(path, allow_pickle=False, **INPUTS[name]()))


def _requests(name: str) -> list[Inputs]:
    arrays = dict(np.load(input_file(name)))
    return [dict(zip(arrays, values, strict=True)) for values in zip(*arrays.values(), strict=True)]


def model_file(name: str) -> Path:
    if name in _ZOO:
        return environments.exported(*_ZOO[name], "torchscript")
    write, requests = _WRITERS[name]

    def write_case(path: Path) -> None:
        write(path)
        _record(path, _requests(requests)[0])

    return cache.prepare(_folder() / name / "model.onnx", write_case)


def _unsigned(model: onnx.ModelProto) -> bytes:
    """Adds 128 to int8 weights and zero points alike, which keeps every difference.

    Without VNNI, ONNX Runtime's sums of uint8 by int8 saturate. Those of uint8 by uint8 are exact.
    """
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.INT8:
            shifted = (numpy_helper.to_array(tensor).astype(np.int16) + 128).astype(np.uint8)
            tensor.CopyFrom(numpy_helper.from_array(shifted, tensor.name))
    del model.graph.value_info[:]
    return bytes(model.SerializeToString())


def _prompt(graph: onnx.GraphProto, request: Inputs) -> Inputs:
    """SmolLM2's first step."""
    ids = request["input_ids"][:, :_RECORDED_TOKENS]
    positions = np.arange(ids.size)[np.newaxis]
    offered = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": positions}
    # onnxruntime-genai's files leave the width of a head symbolic.
    config = json.loads(Path(hf_hub_download(inputs.SMOLLM2, "config.json")).read_bytes())
    width = config["hidden_size"] // config["num_attention_heads"]
    empty = np.zeros((1, config["num_key_value_heads"], 0, width), np.float32)
    return {value.name: offered.get(value.name, empty) for value in graph.input}


def _record(path: Path, request: Inputs) -> None:
    """Writes ONNX Runtime's exact outputs beside the model, for `braid check`."""
    model = onnx.load(path)
    if any(value.name.startswith("past_key_values") for value in model.graph.input):
        request = _prompt(model.graph, request)
    folder = path.with_name("test_data_set_0")
    folder.mkdir()
    outputs = reference.load(_unsigned(model), threads=1)(request)
    for kind, values in (("input", request), ("output", outputs)):
        for index, (name, value) in enumerate(values.items()):
            onnx.save_tensor(numpy_helper.from_array(value, name), folder / f"{kind}_{index}.pb")


def _published(name: str, path: Path) -> None:
    path.symlink_to(hf_hub_download(inputs.MINILM, name))


def _resnet50(path: Path) -> None:
    """The quantizer's own preparation folds batch normalization."""
    onnx.save(resnet.build(), path)
    quantization.quant_pre_process(path, path, skip_symbolic_shape=True)


def _from_torch(network: str, photos: str, path: Path) -> None:
    from tools.models.quantized import networks  # Only now, because PyTorch is slow to import.

    getattr(networks, network)(np.load(input_file(photos))["image"], path)
    quantization.quant_pre_process(path, path, skip_symbolic_shape=True)


def _fp16(source: str, path: Path) -> None:
    from onnxruntime.transformers import float16

    model = onnx.load(model_file(source))
    onnx.save(float16.convert_float_to_float16(model, keep_io_types=True), path)


def _dynamic(source: str, path: Path) -> None:
    # Given a path, the quantizer would write a temporary file into the source's folder.
    quantization.quantize_dynamic(onnx.load(model_file(source)), path)


class _Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self) -> None:
        self._requests = iter(_requests("calibration"))

    def get_next(self) -> Inputs | None:
        return next(self._requests, None)


def _static(source: str, path: Path, **options: object) -> None:
    model = onnx.load(model_file(source))
    quantization.quantize_static(model, path, _Calibration(), per_channel=True, **options)


def _static_uint8(source: str, path: Path, **options: object) -> None:
    _static(source, path, activation_type=quantization.QuantType.QUInt8, **options)


def _qoperator(source: str, path: Path) -> None:
    """On x86 the quantizer warns against its default for this format, which is int8 activations."""
    _static_uint8(source, path, quant_format=quantization.QuantFormat.QOperator)


def _four_bits(source: str, path: Path, accuracy_level: int | None = None) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    logging.disable(logging.INFO)  # It would name every node.
    model = onnx.load(model_file(source))
    quantizer = MatMulNBitsQuantizer(model, block_size=_BLOCK, accuracy_level=accuracy_level)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def _genai(precision: str, path: Path) -> None:
    folder = Path(hf_hub_download(inputs.SMOLLM2, "config.json")).parent
    for name in _CHECKPOINT:
        hf_hub_download(inputs.SMOLLM2, name)
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-i", str(folder)]
        command += ["-o", str(path.parent), "-p", precision, "-e", "cpu", "-c", scratch]
        # Its wheel would otherwise load the system's libstdc++, which may be too old for PyTorch.
        variables = os.environ | {"LD_LIBRARY_PATH": str(Path(sys.prefix, "lib"))}
        subprocess.run([*command, "--extra_options", "hf_token=false"], env=variables, check=True)


INPUTS: dict[str, Callable[[], Inputs]] = {
    "sentences": inputs.sentences,
    "passages": inputs.passages,
    "text": inputs.text,
    "calibration": partial(inputs.photos, 8, 224, seed=0),
    "photos": partial(inputs.photos, 32, 224, seed=1),
    "large-photos": partial(inputs.photos, 4, 640, seed=2),
}
_ZOO = {
    "bert": ("bert", "google-bert/bert-base-uncased"),
    "smollm2": ("causal_decoder", inputs.SMOLLM2),
}
# How to write each model, and the inputs whose first request is recorded beside it.
_WRITERS: dict[str, tuple[Writer, str]] = {
    "resnet50": (_resnet50, "photos"),
    "resnet50-qdq": (partial(_static, "resnet50"), "photos"),
    "resnet50-qdq-uint8": (partial(_static_uint8, "resnet50"), "photos"),
    "resnet50-qoperator": (partial(_qoperator, "resnet50"), "photos"),
    "mobilenetv2": (partial(_from_torch, "mobilenetv2", "photos"), "photos"),
    "mobilenetv2-qdq": (partial(_static, "mobilenetv2"), "photos"),
    "mobilenetv2-qdq-uint8": (partial(_static_uint8, "mobilenetv2"), "photos"),
    "mobilenetv2-dynamic": (partial(_dynamic, "mobilenetv2"), "photos"),
    "yolo": (partial(_from_torch, "yolo", "large-photos"), "large-photos"),
    "minilm": (partial(_published, "onnx/model.onnx"), "passages"),
    "minilm-published": (partial(_published, "onnx/model_quantized.onnx"), "passages"),
    "minilm-fp16": (partial(_fp16, "minilm"), "passages"),
    "minilm-4bit": (partial(_four_bits, "minilm"), "passages"),
    "minilm-4bit-level4": (partial(_four_bits, "minilm", accuracy_level=4), "passages"),
    "bert-dynamic": (partial(_dynamic, "bert"), "passages"),
    "smollm2-dynamic": (partial(_dynamic, "smollm2"), "text"),
    "smollm2-4bit": (partial(_four_bits, "smollm2"), "text"),
    "smollm2-4bit-level4": (partial(_four_bits, "smollm2", accuracy_level=4), "text"),
    "smollm2-genai-fp32": (partial(_genai, "fp32"), "text"),
    "smollm2-genai-int4": (partial(_genai, "int4"), "text"),
}
MODELS = (*_ZOO, *_WRITERS)
