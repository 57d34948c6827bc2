"""Races many small jobs, one after another."""

from collections.abc import Sequence
from typing import Self

from tools.harness.arrays import Array
from tools.models.bench.job import Job
from tools.models.bench.process import BRAID, TITLES, Worker
from tools.models.bench.results import Race
from tools.models.bench.track import Track
from tools.models.braid import BraidError


class Series:
    """The peers' workers are slow to start, so they stay for all the jobs. Braid's is not."""

    def __init__(self, track: Track, peers: Sequence[str]) -> None:
        self._track, self._peers = track, peers
        self._workers: dict[str, Worker] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def _close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    def _load(self, peer: str, job: Job) -> None:
        if TITLES[peer] in self._workers:
            self._workers[TITLES[peer]].load(self._track.set_up(peer, job))
        else:
            self._workers[TITLES[peer]] = self._track.start(peer, job)

    def race(self, title: str, job: Job) -> tuple[Race, dict[str, list[Array]]]:
        """Also gives each engine's outputs. The series can go on after a failure."""
        try:
            for peer in self._peers:
                self._load(peer, job)
            with self._track.start(BRAID, job) as ours:
                workers = {TITLES[BRAID]: ours} | self._workers
                race = Race(title, 0, self._track.take_turns(workers))
                return race, {name: worker.outputs() for name, worker in workers.items()}
        except BraidError:
            self._close()
            raise
