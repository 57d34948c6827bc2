"""The benchmark's models, each as a job."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from tools.harness.arrays import Inputs
from tools.models import catalog
from tools.models.bench import environments, graphs
from tools.models.bench.job import Job
from tools.models.wide import requests

_MINILM = "sentence-transformers/all-MiniLM-L6-v2"

_PROMPT, _CHECKED_TOKENS, _TOKENS_PER_TURN, _POSITIONS = 128, 8, 16, 1024
STARTING_TOKENS = _PROMPT + _CHECKED_TOKENS
# What distilgpt2's positions allow, with a turn or two to spare for choosing settings.
MOST_ROUNDS = (_POSITIONS - STARTING_TOKENS) // (_TOKENS_PER_TURN + 1) - 2


@dataclass(frozen=True)
class Workshop:
    """Makes jobs, whose files go under `folder`."""

    folder: Path
    exporter: str = "torchscript"
    _jobs: dict[str, Job] = field(default_factory=dict)

    def job(self, model: "Model") -> Job:
        if model.title not in self._jobs:
            self._jobs[model.title] = model.make(self)
        return self._jobs[model.title]

    def save(self, inputs: Inputs) -> dict[str, str]:
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        files = {name: str(folder / f"input_{k}.npy") for k, name in enumerate(inputs)}
        for name, file in files.items():
            np.save(file, inputs[name])
        return files

    def job_of(self, model: Path, inputs: Inputs) -> Job:
        return Job(str(model), self.save(inputs))

    def made(self, made: graphs.Made) -> Job:
        path = Path(tempfile.mkdtemp(dir=self.folder), "model.onnx")
        onnx.save(made[0], path)
        return self.job_of(path, made[1])

    def _exported(self, network: str, repository: str, inputs: Inputs) -> Job:
        job = self.job_of(environments.exported(network, repository, self.exporter), inputs)
        return replace(job, network=network, repository=repository)

    def minilm(self, batch: int, length: int) -> Job:
        job = self.job_of(catalog.prepare(catalog.MINILM).model, tokens(batch, length))
        return replace(job, network="minilm", repository=_MINILM)

    def bert(self) -> Job:
        return self._exported("bert", "google-bert/bert-base-uncased", tokens(1, 128))

    def vit(self) -> Job:
        (image,) = catalog.prepare("light_squeezenet").data_sets()[0].inputs().values()
        return self._exported("vit", "google/vit-base-patch16-224", {"pixel_values": image})

    def cnn(self, name: str) -> Job:
        case = catalog.prepare(name)
        return self.job_of(case.model, case.data_sets()[0].inputs())

    def distilgpt2(self) -> Job:
        inputs = {"input_ids": tokens(1, STARTING_TOKENS)["input_ids"]}
        job = self._exported("causal_decoder", "distilbert/distilgpt2", inputs)
        caches = {}
        for value in onnx.load(job.model, load_external_data=False).graph.input:
            if value.name.startswith("past_key_values"):
                dims = value.type.tensor_type.shape.dim
                caches[value.name] = [1, dims[1].dim_value, 0, dims[3].dim_value]
        return decoding(job, caches)

    def ranking(self) -> Job:
        return self.made(graphs.ranking())


def decoding(job: Job, caches: dict[str, list[int]]) -> Job:
    """`caches` are in the order of the model's outputs."""
    job = replace(job, kind="decode", caches=caches, capacity=_POSITIONS)
    return replace(job, prompt=_PROMPT, tokens_per_turn=_TOKENS_PER_TURN)


def tokens(batch: int, length: int) -> Inputs:
    return requests.tokens(np.random.default_rng(0), batch, length)


@dataclass(frozen=True)
class Model:
    title: str
    make: Callable[[Workshop], Job]
    has_branches: bool = False


MODELS = {
    "minilm-1x16": Model("MiniLM 1x16", partial(Workshop.minilm, batch=1, length=16)),
    "minilm-1x128": Model("MiniLM 1x128", partial(Workshop.minilm, batch=1, length=128)),
    "minilm-8x128": Model("MiniLM 8x128", partial(Workshop.minilm, batch=8, length=128)),
    "bert": Model("BERT-base 1x128", Workshop.bert),
    "vit": Model("ViT-base", Workshop.vit),
    "resnet50": Model("ResNet-50", partial(Workshop.cnn, name=catalog.RESNET50)),
    "googlenet": Model("GoogLeNet", partial(Workshop.cnn, name=catalog.GOOGLENET), True),
    "squeezenet": Model("SqueezeNet", partial(Workshop.cnn, name="light_squeezenet"), True),
    "distilgpt2": Model("distilgpt2, a token", Workshop.distilgpt2),
    "ranking": Model("Ranking, 32 towers", Workshop.ranking, True),
}
