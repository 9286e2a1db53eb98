"""What every algorithm is: settings and an architecture, with pure functions of a state."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import jax
import numpy as np

from canter.algorithms.optimization import scheduled
from canter.collect.transitions import Acting, Transitions
from canter.config.settings import AlgorithmSettings
from canter.envs.contract import Behavior
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array

Settings = TypeVar("Settings", bound=AlgorithmSettings)
Metrics = dict[str, Array]


@dataclass(frozen=True)
class Algorithm(ABC, Generic[Settings]):
    """A pytree whose leaves are its float settings, so one compilation serves all their values."""

    settings: Settings
    architecture: Architecture

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()

        def flatten(algorithm: Algorithm) -> tuple[list[Any], Any]:
            values = vars(algorithm.settings)
            # Inside compiled code the floats are tracers, so they are told by what they are not.
            fixed = {
                name: value
                for name, value in values.items()
                if value is None or isinstance(value, int | str | tuple)
            }
            floats = tuple(name for name in values if name not in fixed)
            static = type(algorithm.settings), floats, tuple(fixed.items()), algorithm.architecture
            return [values[name] for name in floats], static

        def unflatten(static: Any, leaves: Any) -> Algorithm:
            kind, floats, fixed, architecture = static
            return cls(kind(**dict(zip(floats, leaves, strict=True)), **dict(fixed)), architecture)

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)

    @classmethod
    @abstractmethod
    def create(cls, settings: Settings, behavior: Behavior) -> "Algorithm[Settings]":
        """Choose the architecture, or refuse spaces that the algorithm cannot learn."""

    @abstractmethod
    def init(self, rng: np.random.Generator, columns: int) -> Any:
        """The first state, as NumPy arrays, for rollouts of [T, columns]."""

    @abstractmethod
    def acting(self, state: Any) -> Acting: ...

    @abstractmethod
    def update(self, state: Any, rollout: Transitions, progress: Array) -> tuple[Any, Metrics]:
        """Learn from one rollout. `progress` is the share of the run that came before it."""

    @property
    @abstractmethod
    def gradient_steps(self) -> float:
        """How many an update takes."""

    def learning_rates(self, progress: Array) -> tuple[Array, Array]:
        """The actor's and the critic's."""
        settings = self.settings
        actor, critic = settings.learning_rate, settings.critic_learning_rate
        decay = scheduled(1.0, settings.learning_rate_schedule, progress)
        return actor * decay, (actor if critic is None else critic) * decay


def architecture_for(settings: AlgorithmSettings, behavior: Behavior, head: Any) -> Architecture:
    return Architecture(
        behavior.observation_space,
        behavior.action_space,
        settings.hidden,
        settings.activation,
        settings.normalize_observations,
        head,
    )


def new_key(rng: np.random.Generator) -> np.ndarray:
    """A raw JAX key, made without running JAX."""
    return rng.integers(2**32, size=2, dtype=np.uint32)
