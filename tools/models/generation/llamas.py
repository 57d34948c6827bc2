"""Llamas with random 4-bit weights in blocks of 32, as GGUF and as onnxruntime-genai writes them.

Speed does not depend on the weights' values. The embedding table is also the output's.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tools.harness.arrays import Array
from tools.models import cache
from tools.paths import CACHE

_BLOCK, _HEAD, _CONTEXT, _EPSILON = 32, 64, 8192, 1e-5


@dataclass(frozen=True)
class Llama:
    name: str
    layers: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    vocabulary: int

    def kv_elements(self) -> int:
        """For each token."""
        return 2 * self.layers * self.kv_heads * _HEAD

    def gguf_file(self) -> Path:
        return self._prepare("gguf", _write_gguf)

    def onnx_file(self) -> Path:
        return self._prepare("onnx", _write_onnx)

    def _prepare(self, kind: str, write: Any) -> Path:
        folder = CACHE / "generation" / cache.key([Path(__file__)]) / f"{self.name}-{kind}"
        return cache.prepare(folder / f"model.{kind}", lambda path: write(self, path))


SMOLLM2 = Llama("smollm2", 30, 576, 1536, 9, 3, 49152)
BILLION = Llama("billion", 16, 2048, 8192, 32, 8, 32000)


def _quantized(rng: np.random.Generator, rows: int, depth: int) -> tuple[Array, Array]:
    """Levels whose mean is the zero point, and scales that keep activations near 1."""
    levels = rng.integers(1, 16, (2, rows, depth // _BLOCK, _BLOCK // 2), np.uint8)
    scales = rng.uniform(0.1, 0.3, levels.shape[1:3]) / np.sqrt(depth)
    return levels[0] | levels[1] << 4, scales.astype(np.float32)


def _matrices(model: Llama) -> Iterator[tuple[str, int, int]]:
    for name, heads in ("q", model.heads), ("k", model.kv_heads), ("v", model.kv_heads):
        yield f"attn_{name}", heads * _HEAD, model.width
    yield "attn_output", model.width, model.heads * _HEAD
    yield "ffn_gate", model.hidden, model.width
    yield "ffn_up", model.hidden, model.width
    yield "ffn_down", model.width, model.hidden


def _write_gguf(model: Llama, path: Path) -> None:
    rng, ones = np.random.default_rng(0), np.ones(model.width, np.float32)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(_CONTEXT)
    writer.add_block_count(model.layers)
    writer.add_embedding_length(model.width)
    writer.add_feed_forward_length(model.hidden)
    writer.add_head_count(model.heads)
    writer.add_head_count_kv(model.kv_heads)
    writer.add_layer_norm_rms_eps(_EPSILON)
    writer.add_vocab_size(model.vocabulary)
    writer.add_tokenizer_model("none")

    def add_matrix(name: str, rows: int, depth: int) -> None:
        levels, scales = _quantized(rng, rows, depth)
        blocks = np.concatenate([scales.astype(np.float16)[..., None].view(np.uint8), levels], -1)
        kind = gguf.GGMLQuantizationType.Q4_0
        writer.add_tensor(f"{name}.weight", blocks.reshape(rows, -1), raw_dtype=kind)

    add_matrix("token_embd", model.vocabulary, model.width)
    writer.add_tensor("output_norm.weight", ones)
    for layer in range(model.layers):
        for name in "attn_norm", "ffn_norm":
            writer.add_tensor(f"blk.{layer}.{name}.weight", ones)
        for name, rows, depth in _matrices(model):
            add_matrix(f"blk.{layer}.{name}", rows, depth)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _write_onnx(model: Llama, path: Path) -> None:
    rng = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []

    def constant(value: Any) -> str:
        constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(constants)}"))
        return str(constants[-1].name)

    def node(op: str, *inputs: str, outputs: tuple[str, ...] = (), **attributes: Any) -> str:
        outputs = outputs or (f"v{len(nodes)}",)
        domain, _, op = op.rpartition(".")
        nodes.append(helper.make_node(op, inputs, outputs, outputs[0], domain=domain, **attributes))
        return outputs[0]

    def product(x: str, rows: int, depth: int, weights: tuple[str, ...] = (), **more: Any) -> str:
        weights = weights or tuple(map(constant, _quantized(rng, rows, depth)))
        more |= {"K": depth, "N": rows, "bits": 4, "block_size": _BLOCK, "accuracy_level": 4}
        return node("com.microsoft.MatMulNBits", x, *weights, **more)

    ones, one = constant(np.ones(model.width, np.float32)), constant([1])

    def add_and_normalize(x: str, skip: str) -> tuple[str, str]:
        names = f"v{len(nodes)}", "", "", f"sum{len(nodes)}"
        op = "com.microsoft.SkipSimplifiedLayerNormalization"
        return node(op, x, skip, ones, outputs=names, epsilon=_EPSILON), names[3]

    last = node("Sub", node("ReduceSum", "attention_mask", one, keepdims=0), one)
    total = node("Gather", node("Shape", "attention_mask"), constant(1))
    lengths = [node("Cast", x, to=TensorProto.INT32) for x in (last, total)]
    angles = np.outer(np.arange(_CONTEXT), 1e4 ** -np.linspace(0, 1, _HEAD // 2, endpoint=False))
    rotations = [constant(f(angles).astype(np.float32)) for f in (np.cos, np.sin)]
    table = tuple(map(constant, _quantized(rng, model.vocabulary, model.width)))
    rows = node("Reshape", table[0], constant([model.vocabulary, model.width // 2]))
    gather = "com.microsoft.GatherBlockQuantized"
    x = node(gather, rows, "input_ids", table[1], bits=4, block_size=_BLOCK, quantize_axis=1)
    normal = node("SimplifiedLayerNormalization", x, ones, epsilon=_EPSILON, axis=-1)
    slots = [(f"{layer}.key", f"{layer}.value") for layer in range(model.layers)]
    for pair in slots:
        packed = product(normal, (model.heads + 2 * model.kv_heads) * _HEAD, model.width)
        mixed = node(
            "com.microsoft.GroupQueryAttention",
            *(packed, "", "", *(f"past_key_values.{slot}" for slot in pair), *lengths, *rotations),
            outputs=(f"v{len(nodes)}", *(f"present.{slot}" for slot in pair)),
            num_heads=model.heads,
            kv_num_heads=model.kv_heads,
            do_rotary=1,
        )
        normal, x = add_and_normalize(x, product(mixed, model.width, model.heads * _HEAD))
        gate, up = (product(normal, model.hidden, model.width) for _ in range(2))
        hidden = node("Mul", node("Mul", gate, node("Sigmoid", gate)), up)
        normal, x = add_and_normalize(x, product(hidden, model.width, model.hidden))
    product(normal, model.vocabulary, model.width, table, outputs=("logits",))

    def caches(prefix: str, length: str) -> list[onnx.ValueInfoProto]:
        shape = "batch", model.kv_heads, length, _HEAD
        names = (f"{prefix}.{slot}" for pair in slots for slot in pair)
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in names]

    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, ("batch", length))
        for name, length in (("input_ids", "seq"), ("attention_mask", "total"))
    ]
    shape = "batch", "seq", model.vocabulary
    outputs = [helper.make_tensor_value_info("logits", TensorProto.FLOAT, shape)]
    inputs += caches("past_key_values", "past")
    graph = helper.make_graph(
        nodes, "llama", inputs, outputs + caches("present", "total"), constants
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    proto = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    onnx.save(proto, path, save_as_external_data=True, location="model.onnx.data")
    path.with_name("genai_config.json").write_text(json.dumps(_genai_config(model)))


def _genai_config(model: Llama) -> dict[str, Any]:
    decoder = {
        "filename": "model.onnx",
        "head_size": _HEAD,
        "hidden_size": model.width,
        "num_attention_heads": model.heads,
        "num_hidden_layers": model.layers,
        "num_key_value_heads": model.kv_heads,
    }
    tokens = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2}
    sizes = {"context_length": _CONTEXT, "vocab_size": model.vocabulary}
    return {
        "model": {"type": "llama", "decoder": decoder} | tokens | sizes,
        "search": {"max_length": _CONTEXT, "past_present_share_buffer": True},
    }
