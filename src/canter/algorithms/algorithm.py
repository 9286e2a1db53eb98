"""What every algorithm is: settings and an architecture, with pure functions of a state."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from canter.algorithms.optimization import scheduled
from canter.algorithms.outliers import with_ranges
from canter.collect.transitions import Acting, Transitions
from canter.config.settings import AlgorithmSettings
from canter.envs.contract import Behavior
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array, Parameters

Settings = TypeVar("Settings", bound=AlgorithmSettings)
Metrics = dict[str, Array]

# Agents' numbers are used again, so few runs have more. Any beyond these share a running return.
_PLACES_FOR_AGENTS = 4096


class Task(NamedTuple):
    """What an algorithm must know beyond its settings."""

    behavior: Behavior
    encoder: Any = None  # The user's own.


@dataclass(frozen=True)
class Algorithm(ABC, Generic[Settings]):
    """A pytree whose leaves are its float settings, so one compilation serves all their values."""

    settings: Settings
    architecture: Architecture
    environment_frames: int = 1  # How many frames the environment itself stacks.
    dense: bool = True  # Whether each agent has a column of its own in a rollout.

    # The paths in a state that a run which starts from another's policy also takes, if it can.
    worth_keeping: ClassVar[tuple[str, ...]] = ()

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
            others = algorithm.architecture, algorithm.environment_frames, algorithm.dense
            static = type(algorithm.settings), floats, tuple(fixed.items()), others
            return [values[name] for name in floats], static

        def unflatten(static: Any, leaves: Any) -> Algorithm:
            kind, floats, fixed, others = static
            return cls(kind(**dict(zip(floats, leaves, strict=True)), **dict(fixed)), *others)

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)

    @classmethod
    @abstractmethod
    def create(cls, settings: Settings, task: Task) -> "Algorithm[Settings]":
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

    @abstractmethod
    def with_policy(self, state: Any, weights: Parameters) -> Any:
        """A first state that acts with these weights."""

    def screen(self, state: Any, rollout: Transitions) -> tuple[Any, Transitions]:
        """Limit a rollout's outliers, before `update`."""
        reader = self.architecture.observations
        ranges, rollout = state.normalizer.ranges.screen(reader, self.settings, rollout)
        return with_ranges(state, ranges), rollout

    def resumed(self, saved: Any, fresh: Any, same_episodes: bool) -> Any:
        """A state from a checkpoint, ready to go on. Both are NumPy, and `fresh` is from `init`."""
        if same_episodes:
            return saved
        running_return = np.zeros_like(fresh.normalizer.running_return)
        return saved._replace(normalizer=saved.normalizer._replace(running_return=running_return))

    def places_for_agents(self, columns: int) -> int:
        """How many running returns a state has room for."""
        return columns if self.dense else max(_PLACES_FOR_AGENTS, self.settings.num_envs)

    def is_finite(self, state: Any, metrics: Metrics) -> Array:
        learned = [part for name, part in state._asdict().items() if name != "replay"]
        losses = [value for name, value in metrics.items() if name.endswith("loss")]
        arrays = [leaf for leaf in jax.tree.leaves((learned, losses)) if leaf.dtype == np.float32]
        return jnp.isfinite(jnp.concat([array.reshape(-1) for array in arrays])).all()

    def learning_rates(self, progress: Array) -> tuple[Array, Array]:
        """The actor's and the critic's."""
        settings = self.settings
        actor, critic = settings.learning_rate, settings.critic_learning_rate
        decay = scheduled(1.0, settings.learning_rate_schedule, progress)
        return actor * decay, (actor if critic is None else critic) * decay


def architecture_for(settings: AlgorithmSettings, task: Task, head: Any) -> Architecture:
    behavior = task.behavior
    return Architecture(
        behavior.observation_space,
        behavior.action_space,
        settings.hidden,
        settings.activation,
        settings.normalize_observations,
        head,
        settings.frame_stack,
        settings.image_layout,
        getattr(settings, "layer_norm", False),
        behavior.separate_mask,
        settings.image_encoder,
        getattr(settings, "action_scale", 1.0),
        settings.goal_conditioning,
        settings.image_detection,
        behavior.unity_package,
    ).with_encoder(task.encoder)


def new_key(rng: np.random.Generator) -> np.ndarray:
    """A raw JAX key, made without running JAX."""
    return rng.integers(2**32, size=2, dtype=np.uint32)
