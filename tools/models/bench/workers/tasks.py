"""The kinds of job, on any engine that Python drives. tools/benchmarks/tasks.cc is Braid's twin."""

import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from tools.harness.arrays import Array, Inputs
from tools.harness.timing import run_times_ms
from tools.models.bench.job import Job

_WARM_UP_SHARE = 0.15


class Engine(ABC):
    """A loaded model. After `bind`, `run_bound` is valid until the next `run` or `step`."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.setting = ""  # What it found fastest, if it had a choice.
        self._cache: Inputs = {}
        self._bound: Inputs = {}
        self._outputs: list[Array] = []

    @abstractmethod
    def run(self, inputs: Inputs) -> list[Array]:
        """The outputs stay valid until the next call has returned."""

    def bind(self, inputs: Inputs) -> None:
        """Runs once, and readies the engine to repeat that."""
        self._bound = inputs
        self._outputs = self.run(inputs)

    def run_bound(self) -> None:
        self._outputs = self.run(self._bound)

    def bound_outputs(self) -> list[Array]:
        return self._outputs

    def empty_cache(self) -> None:
        self._cache = {name: np.zeros(shape, np.float32) for name, shape in self.job.caches.items()}

    def step(self, tokens: Inputs) -> Array:
        """Extends the cache, and returns the logits."""
        logits, *present = self.run(tokens | self._cache)
        self._cache = dict(zip(self._cache, present, strict=True))
        return logits

    def count(self, what: str) -> int:
        raise ValueError(f"{type(self).__name__} cannot count {what}")


def median_ms(run: Callable[[], object], seconds: float, least_runs: int) -> float:
    return statistics.median(run_times_ms(run, seconds, least_runs))


class Repeat:
    def __init__(self, engine: Engine, inputs: Inputs) -> None:
        self._engine = engine
        engine.bind(inputs)

    def turn(self, seconds: float) -> float:
        run = self._engine.run_bound
        warm_up_ms = median_ms(run, seconds * _WARM_UP_SHARE, 1)
        return warm_up_ms if warm_up_ms > 1000 * seconds else median_ms(run, seconds, 2)

    def outputs(self) -> list[Array]:
        return self._engine.bound_outputs()


class Requests:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._outputs: list[Array] = []
        self.requests: list[Inputs] = []

    def turn(self, _seconds: float) -> float:
        start = time.perf_counter()
        for request in self.requests:
            self._outputs = self._engine.run(request)
        return 1000 * (time.perf_counter() - start) / len(self.requests)

    def outputs(self) -> list[Array]:
        return self._outputs


class Decode:
    def __init__(self, engine: Engine, inputs: Inputs) -> None:
        self._engine, self._past = engine, 0
        ids, prompt = inputs["input_ids"], engine.job.prompt
        engine.empty_cache()
        steps = np.split(ids, range(prompt, ids.shape[1]), axis=1)
        self._checked = np.concatenate([self._step(step).copy() for step in steps], axis=1)

    def _step(self, ids: Array) -> Array:
        """Returns the last token's logits."""
        total = self._past + ids.shape[1]
        tokens = {"input_ids": ids, "attention_mask": np.ones((1, total), np.int64)}
        if self._engine.job.has_positions:
            tokens["position_ids"] = np.arange(self._past, total, dtype=np.int64)[np.newaxis]
        logits = self._engine.step(tokens)[:, -1:]
        self._next: Array = logits.argmax(-1)
        self._past = total
        return logits

    def turn(self, _seconds: float) -> float:
        self._step(self._next)
        count, start = self._engine.job.tokens_per_turn, time.perf_counter()
        for _ in range(count):
            self._step(self._next)
        return 1000 * (time.perf_counter() - start) / count

    def outputs(self) -> list[Array]:
        return [self._checked]


def start(engine: Engine, inputs: Inputs) -> Repeat | Requests | Decode:
    match engine.job.kind:
        case "repeat":
            return Repeat(engine, inputs)
        case "requests":
            return Requests(engine)
        case "decode":
            return Decode(engine, inputs)
