"""What is checked for each model."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import transformers

from tools.harness.arrays import Inputs
from tools.models import voices
from tools.models.figure import Figure
from tools.models.zoo import engines, files, interpolation, kokoro, networks, samples
from tools.models.zoo.engines import Engine
from tools.models.zoo.judge import Judge

Checks = Iterator[tuple[str, Callable[[], Figure]]]


def _bert(judge: Judge, exporter: str) -> Checks:
    repository = "google-bert/bert-base-uncased"
    path = files.exported(networks.bert, repository, exporter)
    yield "outputs", partial(judge.outputs, path, samples.tokens(repository, *samples.SENTENCES))


def _vit(judge: Judge, exporter: str) -> Checks:
    path = files.exported(networks.vit, "google/vit-base-patch16-224", exporter)
    yield "outputs", partial(judge.outputs, path, {"pixel_values": samples.images(1, 224, 224)})


def _detr(judge: Judge, exporter: str) -> Checks:
    path = files.exported(networks.detr, "facebook/detr-resnet-50", exporter)
    pixels = samples.images(2, 250, 333)
    mask = np.ones_like(pixels[:, 0], np.int64)
    mask[1, 200:] = mask[1, :, 270:] = 0
    yield "outputs", partial(judge.outputs, path, {"pixel_values": pixels, "pixel_mask": mask})


def _causal(repository: str, judge: Judge, exporter: str) -> Checks:
    path = files.exported(networks.causal_decoder, repository, exporter)
    prompt = samples.tokens(repository, samples.PROMPT)["input_ids"]
    spell = transformers.AutoTokenizer.from_pretrained(repository).decode
    yield "decoding", partial(judge.decoding, path, prompt, spell)
    yield "shapes", partial(judge.shapes, path)


def _t5(judge: Judge, exporter: str) -> Checks:
    repository = "google-t5/t5-small"
    encoder = files.exported(networks.t5_encoder, repository, exporter)
    decoder = files.exported(networks.t5_decoder, repository, exporter)
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    text = samples.tokens(repository, f"translate English to German: {samples.STORY}")

    def encode(engine: Engine) -> Inputs:
        return {
            "encoder_hidden_states": engine(encoder)(text)["last_hidden_state"],
            "encoder_attention_mask": text["attention_mask"],
        }

    yield "encoder", partial(judge.outputs, encoder, samples.tokens(repository, *samples.SENTENCES))
    prompt = np.array([[tokenizer.pad_token_id]], np.int64)
    yield "decoding", partial(judge.decoding, decoder, prompt, tokenizer.decode, encode)


def _whisper(judge: Judge, exporter: str) -> Checks:
    repository = "openai/whisper-tiny"
    encoder = files.exported(networks.whisper_encoder, repository, exporter)
    decoder = files.exported(networks.whisper_decoder, repository, exporter)
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    speech = samples.speech(repository)

    def encode(engine: Engine) -> Inputs:
        return {"encoder_hidden_states": engine(encoder)(speech)["last_hidden_state"]}

    yield "encoder", partial(judge.outputs, encoder, speech)
    task = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    prompt = np.array([tokenizer.convert_tokens_to_ids(task)], np.int64)
    yield "decoding", partial(judge.decoding, decoder, prompt, tokenizer.decode, encode)


def _resize(judge: Judge, exporter: str) -> Checks:
    braid = partial(engines.command, judge.braid)
    for mode in interpolation.modes(exporter):
        yield mode.label(), partial(interpolation.check, braid, exporter, mode)


def _piper(judge: Judge) -> Checks:
    yield "outputs", partial(judge.outputs, voices.piper(), voices.piper_inputs())


def _kokoro(judge: Judge) -> Checks:
    for check in (kokoro.speech, kokoro.prosody, kokoro.harmonics, kokoro.vocoder):
        yield check.__name__, partial(check, judge)


def _minilm(judge: Judge) -> Checks:
    text = samples.tokens(files.MINILM, *samples.SENTENCES)
    yield "shapes", partial(judge.shapes, files.minilm())
    yield "optimized", partial(judge.outputs, files.minilm_optimized(), text)
    yield "fp16", partial(judge.outputs, files.minilm_fp16(), text)
    yield "int8", partial(judge.outputs, files.minilm_int8(), text)


_EXPORTED: dict[str, Callable[[Judge, str], Checks]] = {
    "bert": _bert,
    "vit": _vit,
    "detr": _detr,
    "distilgpt2": partial(_causal, "distilbert/distilgpt2"),
    "smollm2": partial(_causal, "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "t5": _t5,
    "whisper": _whisper,
    "resize": _resize,
}
_PUBLISHED = {"piper": _piper, "kokoro": _kokoro, "minilm": _minilm}

NAMES = (*_EXPORTED, *_PUBLISHED)
EXPORTERS = ("torchscript", "dynamo")


def checks(judge: Judge, name: str, exporters: list[str]) -> Checks:
    if name in _PUBLISHED:
        yield from _PUBLISHED[name](judge)
        return
    for exporter in exporters:
        for label, measure in _EXPORTED[name](judge, exporter):
            yield f"{exporter} {label}", measure
