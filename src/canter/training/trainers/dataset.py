"""Trains one policy on recorded steps alone, an epoch at a time."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from canter.algorithms.cloning import Epoch
from canter.collect.episodes import NO_EPISODES
from canter.envs.contract import Behavior
from canter.errors import CanterError
from canter.hardware.updating import updating
from canter.learning.algorithm import Algorithm
from canter.policy.critics import UNIT
from canter.policy.policy import Policy
from canter.runs.tensor_files import Snapshot
from canter.training.trainers.base import Budget, Learned


class DatasetTrainer:
    """Its steps count the examples that it has learned from. Its policy is the best so far."""

    def __init__(
        self, name: str, behavior: Behavior, algorithm: Algorithm, epochs: Iterator[Epoch]
    ) -> None:
        """It stays one epoch ahead, and so knows its metrics' names, and when it has finished."""
        self.behaviors, self.algorithms, self._epochs = {name: behavior}, {name: algorithm}, epochs
        self._algorithm = algorithm
        with updating(algorithm):
            self.best = self._latest = first = next(epochs)
        if first.weights is None:
            raise CanterError("Imitation diverged at once. Lower learning_rate.")
        self._next: Epoch | None = first
        self._steps = 0

    @property
    def has_finished(self) -> bool:
        return self._next is None

    def advance(self, budgets: Sequence[Budget]) -> Mapping[str, Learned]:
        assert self._next
        with budgets[0].stopwatch.timing("learn"), updating(self._algorithm):
            self._latest, self._next = self._next, next(self._epochs, None)
        self.best = self._latest if self._latest.weights else self.best
        steps, self._steps = self._latest.steps - self._steps, self._latest.steps
        return dict.fromkeys(self.algorithms, Learned(steps, NO_EPISODES, 1))

    def policy(self, name: str) -> Policy:
        architecture = self.algorithms[name].architecture
        if not architecture.output.gives_q_values:
            architecture = replace(architecture, critic_kind="none")
        return Policy(architecture, self.best.weights or {}, {UNIT: np.ones(1, np.float32)})

    def metrics(self, name: str) -> dict[str, float]:
        return self._latest.metrics

    def snapshot(self, names: Collection[str]) -> Snapshot:
        return {"learners": {}}  # It is quicker to start again than to resume.

    def call(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        return []
