"""Models of speech with trained weights, and an LSTM with seeded ones."""

from typing import Any

import torch
import transformers

from tools.models.zoo import networks
from tools.models.zoo.exporters import Network, Tensors

_WHISPER = "openai/whisper-tiny"


def lstm() -> Network:
    model = torch.nn.LSTM(128, 256, num_layers=2, batch_first=True)
    inputs = {"frames": (torch.zeros(1, 5, model.input_size), {1: "steps"})}
    return Network(model, lambda x: [model(x["frames"])[0]], inputs, {"states": {1: "steps"}})


def wav2vec2() -> Network:
    model = transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h").eval()
    inputs = {"audio": (torch.randn(2, 4000), {0: "batch", 1: "samples"})}
    outputs = {"logits": {0: "batch", 1: "frames"}}
    return Network(model, lambda x: [model(x["audio"]).logits], inputs, outputs)


def whisper_encoder() -> Network:
    return networks.whisper_encoder(_WHISPER)


def whisper_decoder() -> Network:
    """A step after the first, as it is published: cross-attention's keys and values are inputs."""
    first = networks.whisper_decoder(_WHISPER)
    model, config = first.weights, first.weights.config
    source, _ = first.inputs["encoder_hidden_states"]
    heads, layers = config.decoder_attention_heads, range(config.decoder_layers)
    projected = torch.zeros(len(source), heads, source.shape[1], config.d_model // heads)
    inputs = {name: value for name, value in first.inputs.items() if value[0] is not source}
    for layer in layers:
        for part in ("key", "value"):
            inputs[f"encoder.{layer}.{part}"] = projected.clone(), {0: "batch", 2: "source"}

    def cache(tensors: Tensors, prefix: str) -> Any:
        filled = transformers.DynamicCache()
        for layer in layers:
            key, value = (tensors[f"{prefix}.{layer}.{part}"] for part in ("key", "value"))
            filled.update(key[:, :, :0], value[:, :, :0], layer)
            filled.layers[layer].keys, filled.layers[layer].values = key, value
        return filled

    def compute(tensors: Tensors) -> list[Any]:
        own = cache(tensors, "past_key_values")
        both = transformers.EncoderDecoderCache(own, cache(tensors, "encoder"))
        ids = tensors["input_ids"]
        logits = model(
            decoder_input_ids=ids, encoder_outputs=(source,), past_key_values=both
        ).logits
        return [logits, *(part for layer in own.layers for part in (layer.keys, layer.values))]

    return Network(model, compute, inputs, first.outputs)
