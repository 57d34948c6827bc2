"""Pretrained models of the transformers library, with flat tensors for inputs and outputs."""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from transformers.integrations.executorch import sdpa_mask_without_vmap
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS

from tools.models.zoo.exporters import Axes, Network, Tensors

_BATCH, _SEQ, _PAST, _SOURCE = 2, 3, 5, 7
_TOKENS = {0: "batch", 1: "seq"}
_SOURCE_TOKENS = {0: "batch", 1: "source"}


def _load(kind: Any, repository: str) -> Any:
    # The library's default builds causal masks with vmap, which TorchScript cannot trace.
    ALL_MASK_ATTENTION_FUNCTIONS.register("sdpa", sdpa_mask_without_vmap)
    return kind.from_pretrained(repository, dtype=torch.float32).eval()


def _ones(length: int) -> Any:
    return torch.ones(_BATCH, length, dtype=torch.int64)


def _mask(length: int) -> Any:
    """Has padding, because the library drops a mask of ones from the trace."""
    mask = _ones(length)
    mask[0, -1] = 0
    return mask


def _plain(model: Any, inputs: dict[str, tuple[Any, Axes]], outputs: dict[str, Axes]) -> Network:
    def compute(tensors: Tensors) -> list[Any]:
        result = model(**tensors)
        return [result[name] for name in outputs]

    return Network(model, compute, inputs, outputs)


def _cached(
    model: Any,
    step: Callable[[Tensors, Any], Any],
    inputs: dict[str, tuple[Any, Axes]],
    *,
    layers: int,
    heads: int,
    width: int,
) -> Network:
    """Adds the keys and values of self-attention. `step` extends a cache and returns logits."""
    slots = [f"{layer}.{part}" for layer in range(layers) for part in ("key", "value")]

    def compute(tensors: Tensors) -> list[Any]:
        cache = transformers.DynamicCache()
        for layer in range(layers):
            past = f"past_key_values.{layer}"
            cache.update(tensors[f"{past}.key"], tensors[f"{past}.value"], layer)
        logits = step({name: tensors[name] for name in inputs}, cache)
        return [logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))]

    shape, axes = (_BATCH, heads, _PAST, width), {0: "batch", 2: "past"}
    past = {f"past_key_values.{slot}": (torch.zeros(shape), axes) for slot in slots}
    present = {f"present.{slot}": {0: "batch", 2: "past + seq"} for slot in slots}
    return Network(model, compute, inputs | past, {"logits": _TOKENS} | present)


def _with_source(cache: Any) -> Any:
    """Cross-attention is not cached, so that one graph serves the first step and the rest."""
    return transformers.EncoderDecoderCache(cache, transformers.DynamicCache())


def bert(repository: str) -> Network:
    inputs = {
        "input_ids": (_ones(_SEQ), _TOKENS),
        "attention_mask": (_mask(_SEQ), _TOKENS),
        "token_type_ids": (_ones(_SEQ), _TOKENS),
    }
    outputs = {"last_hidden_state": _TOKENS, "pooler_output": {0: "batch"}}
    return _plain(_load(transformers.BertModel, repository), inputs, outputs)


def vit(repository: str) -> Network:
    model = _load(transformers.ViTForImageClassification, repository)
    inputs = {"pixel_values": (torch.zeros(_BATCH, 3, 224, 224), {0: "batch"})}
    return _plain(model, inputs, {"logits": {0: "batch"}})


def detr(repository: str) -> Network:
    # The checkpoint holds the backbone too, so there is no need to download another.
    config = transformers.DetrConfig.from_pretrained(repository, use_pretrained_backbone=False)
    model = transformers.DetrForObjectDetection.from_pretrained(repository, config=config).eval()
    pixels = torch.zeros(_BATCH, 3, 160, 224)
    mask = torch.ones(_BATCH, 160, 224, dtype=torch.int64)
    inputs = {
        "pixel_values": (pixels, {0: "batch", 2: "height", 3: "width"}),
        "pixel_mask": (mask, {0: "batch", 1: "height", 2: "width"}),
    }
    return _plain(model, inputs, {"logits": {0: "batch"}, "pred_boxes": {0: "batch"}})


def causal_decoder(repository: str) -> Network:
    model = _load(transformers.AutoModelForCausalLM, repository)
    config = model.config
    return _cached(
        model,
        lambda tensors, cache: model(**tensors, past_key_values=cache).logits,
        {
            "input_ids": (_ones(_SEQ), _TOKENS),
            "attention_mask": (_mask(_PAST + _SEQ), {0: "batch", 1: "past + seq"}),
            "position_ids": (_ones(_SEQ), _TOKENS),
        },
        layers=config.num_hidden_layers,
        heads=getattr(config, "num_key_value_heads", config.num_attention_heads),
        width=config.hidden_size // config.num_attention_heads,
    )


def t5_encoder(repository: str) -> Network:
    inputs = {"input_ids": (_ones(_SEQ), _TOKENS), "attention_mask": (_mask(_SEQ), _TOKENS)}
    model = _load(transformers.T5EncoderModel, repository)
    return _plain(model, inputs, {"last_hidden_state": _TOKENS})


def t5_decoder(repository: str) -> Network:
    model = _load(transformers.T5ForConditionalGeneration, repository)
    config = model.config

    def step(tensors: Tensors, cache: Any) -> Any:
        return model(
            decoder_input_ids=tensors["input_ids"],
            encoder_outputs=(tensors["encoder_hidden_states"],),
            attention_mask=tensors["encoder_attention_mask"],
            past_key_values=_with_source(cache),
        ).logits

    inputs = {
        "input_ids": (_ones(_SEQ), _TOKENS),
        "encoder_hidden_states": (torch.zeros(_BATCH, _SOURCE, config.d_model), _SOURCE_TOKENS),
        "encoder_attention_mask": (_mask(_SOURCE), _SOURCE_TOKENS),
    }
    return _cached(
        model, step, inputs, layers=config.num_layers, heads=config.num_heads, width=config.d_kv
    )


def whisper_encoder(repository: str) -> Network:
    model = _load(transformers.WhisperModel, repository).encoder
    features = torch.zeros(_BATCH, model.config.num_mel_bins, 2 * model.config.max_source_positions)
    inputs = {"input_features": (features, {0: "batch"})}
    return _plain(model, inputs, {"last_hidden_state": {0: "batch"}})


def whisper_decoder(repository: str) -> Network:
    model = _load(transformers.WhisperForConditionalGeneration, repository)
    config = model.config

    def step(tensors: Tensors, cache: Any) -> Any:
        return model(
            decoder_input_ids=tensors["input_ids"],
            encoder_outputs=(tensors["encoder_hidden_states"],),
            past_key_values=_with_source(cache),
        ).logits

    inputs = {
        "input_ids": (_ones(_SEQ), _TOKENS),
        "encoder_hidden_states": (torch.zeros(_BATCH, _SOURCE, config.d_model), _SOURCE_TOKENS),
    }
    heads = config.decoder_attention_heads
    return _cached(
        model,
        step,
        inputs,
        layers=config.decoder_layers,
        heads=heads,
        width=config.d_model // heads,
    )
