"""Trains one policy on logs. Its steps are gradient steps."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from canter.algorithms.iql import IQL, State
from canter.collect.episodes import NO_EPISODES
from canter.collect.transitions import Demonstrations
from canter.envs.contract import DEFAULT_BEHAVIOR, Behavior
from canter.errors import CanterError
from canter.hardware import jax_setup
from canter.hardware.updating import updating
from canter.learning.algorithm import Algorithm, all_finite
from canter.learning.offline.dataset import Dataset, dataset_of, reward_units
from canter.learning.states import filled_from, named_arrays, on_device
from canter.policy.arrays import Array
from canter.policy.critics import GAMMA, UNIT
from canter.policy.policy import Handover, Policy
from canter.runs.tensor_files import Snapshot
from canter.training.trainers.base import Budget, Learned


@jax.jit
def _update(algorithm: IQL, state: State, logs: Dataset, progress: Array) -> Any:
    state, metrics = algorithm.update(state, logs, progress)
    return state, metrics, all_finite(state, metrics)


class OfflineTrainer:
    def __init__(
        self,
        algorithm: IQL,
        behavior: Behavior,
        shown: Demonstrations,
        is_used: np.ndarray,
        rng: np.random.Generator,
        saved: Snapshot | None,
    ) -> None:
        self.behaviors, self._algorithm = {DEFAULT_BEHAVIOR: behavior}, algorithm
        self.algorithms: dict[str, Algorithm] = {DEFAULT_BEHAVIOR: algorithm}
        logs, state = dataset_of(algorithm, shown, is_used), algorithm.init(rng)
        self._statistics = logs.normalizer.statistics
        self._units = reward_units(shown.steps, algorithm.settings.discount)
        state = filled_from(saved["learners"][DEFAULT_BEHAVIOR]["state"], state) if saved else state
        self._given = on_device(algorithm)
        self._state, self._logs = jax.device_put(state), jax.device_put(logs)
        lowered = _update.lower(self._given, self._state, self._logs, np.float32(0))
        self._metrics = dict.fromkeys(lowered.out_info[1], math.nan)
        self._update = jax_setup.compile_lowered(
            lowered, algorithm.architecture, algorithm.most_rows
        )

    def advance(self, budgets: Sequence[Budget]) -> Mapping[str, Learned]:
        (budget,), steps = budgets, self._algorithm.settings.rollout_steps
        with budget.stopwatch.timing("learn"), updating(self._algorithm):
            state, metrics, is_finite = self._update(
                self._given, self._state, self._logs, np.float32(budget.progress)
            )
            if not is_finite:
                raise CanterError(
                    "Learning diverged: its weights are no longer finite. Lower learning_rate."
                )
        self._state, self._metrics = state, metrics
        return {DEFAULT_BEHAVIOR: Learned(steps, NO_EPISODES, 1)}

    def policy(self, name: str) -> Policy:
        algorithm, state = self._algorithm, jax.tree.map(np.array, self._state)
        critic, gamma = algorithm.saved_critic(state), algorithm.settings.discount
        shift, scale = self._units
        with np.errstate(divide="ignore"):  # Without a discount or an end, a value has no bound.
            level = np.float64(shift) / scale / (1 - gamma) if shift else 0.0
        critic["value.bias"] = np.float32(critic["value.bias"] + level)
        critic |= {UNIT: np.full(1, scale, np.float32), GAMMA: np.array([gamma])}
        return Policy(
            algorithm.architecture,
            algorithm.acting(state).weights | self._statistics,
            critic,
            Handover(True),
        )

    def clone(self) -> Policy:
        """The policy that does as the logs did. The critic is not its own."""
        weights = jax.tree.map(np.array, self._state.clone).parameters.unpack() | self._statistics
        architecture = replace(self._algorithm.architecture, critic_kind="none")
        return Policy(architecture, weights, {UNIT: np.ones(1, np.float32)}, Handover(True))

    def metrics(self, name: str) -> dict[str, float]:
        return {key: float(value) for key, value in self._metrics.items()}

    def snapshot(self, names: Collection[str]) -> Snapshot:
        return {"learners": {DEFAULT_BEHAVIOR: {"state": named_arrays(self._state)}}}

    def call(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        return []
