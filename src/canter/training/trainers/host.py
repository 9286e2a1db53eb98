"""Trains on environments that are stepped in Python, here or in workers."""

import time
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from canter.collect.checks import BoundsWatch
from canter.collect.hindsight import Hindsight
from canter.collect.host import Collector, HostCollector
from canter.collect.transitions import Experience
from canter.learning.algorithm import Algorithm
from canter.learning.multipliers import Multipliers
from canter.policy.policy import Policy
from canter.runs.tensor_files import Snapshot
from canter.system.console import Warn
from canter.system.guard import Guard
from canter.training.learner import Start
from canter.training.trainers.base import Budget, Learned
from canter.training.trainers.queued import QueuedLearner


class HostTrainer:
    def __init__(
        self,
        collector: Collector,
        steps: int,
        guard: Guard,
        warn: Warn,
        is_exact: bool = False,
        averaging: float = 0.0,
    ) -> None:
        """Each advance collects about `steps`. With `is_exact` it stops as soon as any policy has
        filled its rollout or spent its budget, which needs a collector in this process."""
        self._collector, self._steps, self._is_exact = collector, steps, is_exact
        self._guard, self._warn, self._bounds = guard, warn, BoundsWatch(warn)
        self._averaging = averaging
        self.behaviors = collector.behaviors
        self.algorithms: dict[str, Algorithm] = {}
        self._learners: dict[str, QueuedLearner] = {}

    def add(
        self,
        name: str,
        algorithm: Algorithm,
        rng: np.random.Generator,
        start: Start,
    ) -> None:
        """Add a policy for the behaviour `name`. `rng` draws the initial weights."""
        name_of = partial(self.behaviors[name].agent_name, name, algorithm.settings.num_envs, 0)
        hindsight = None
        if algorithm.settings.rows_per_step > 1:
            spare, can_end = algorithm.settings.num_envs, self.behaviors[name].computes_terminated
            hindsight = Hindsight(
                algorithm.architecture, spare, self._ask, can_end, rng, self._warn
            )
        self._learners[name] = QueuedLearner(
            algorithm, rng, start, self._warn, name_of, self._averaging, hindsight
        )
        self.algorithms[name] = algorithm
        settings = algorithm.settings
        self._collector.start(
            {name: algorithm.architecture}, settings.noise_color, settings.learns_in_groups
        )

    def advance(self, budgets: Sequence[Budget]) -> Mapping[str, Learned]:
        started = time.perf_counter()
        # Workers detect their stalls themselves.
        with self._guard.environment(timed=isinstance(self._collector, HostCollector)):
            collected = self._collect(budgets)
        seconds = time.perf_counter() - started
        for name, agents in self._collector.broken.items():
            self._learners[name].break_episodes(agents)
        for name, (_, transitions, *_) in collected.items():
            for observation in (transitions.observation, transitions.next_observation):
                self._bounds.check(self.behaviors[name].observation_space, observation)
        learned = {}
        for names, _, progress, stopwatch in budgets:
            stopwatch.seconds["collect"] += seconds
            with stopwatch.timing("learn"):
                for name in [name for name in collected if name in names]:
                    learned[name] = self._learners[name].learn(collected[name], progress)
        return learned

    def policy(self, name: str) -> Policy:
        return self._learners[name].policy()

    def metrics(self, name: str) -> dict[str, float]:
        return self._learners[name].metrics()

    def multipliers(self, name: str) -> Multipliers | None:
        return self._learners[name].multipliers

    def snapshot(self, names: Collection[str]) -> Snapshot:
        return {"learners": {name: self._learners[name].snapshot() for name in names}}

    def call(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        return self._collector.call(method, *arguments, **keywords)

    def _ask(self, method: str, *arguments: Any) -> Any:
        with self._guard.environment(timed=False):
            return self._collector.call(method, *arguments)[0]

    def _collect(self, budgets: Sequence[Budget]) -> dict[str, Experience]:
        acting = {name: learner.acting for name, learner in self._learners.items()}
        if not self._is_exact:
            return self._collector.collect(acting, self._steps)
        assert isinstance(self._collector, HostCollector)
        limits = {
            name: max(1, min(budget.steps, self._learners[name].steps_until_update))
            for budget in budgets
            for name in budget.names
        }
        return self._collector.collect(acting, self._steps, limits)
