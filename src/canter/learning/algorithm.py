"""The base class of algorithms: settings and an architecture, with pure functions of a state.

Each algorithm is a final class, and most build on actor_critic.py or on replay/update.py. The table
that names the algorithms is in config/algorithms.py.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from canter.collect.transitions import Acting, Transitions
from canter.config.common import AlgorithmSettings
from canter.envs.contract import Extras
from canter.learning.auxiliary.base import Context
from canter.learning.auxiliary.objectives import NO_OBJECTIVES, Objectives
from canter.learning.normalization import Normalizer
from canter.learning.optimization import Metrics
from canter.learning.recurrence import NoRecurrence, Recurrence
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array, Parameters
from canter.policy.heads import HeadKind

Settings = TypeVar("Settings", bound=AlgorithmSettings)

DATA = ("replay", "demonstrations")  # The parts of a state that are large, and are not learned.

# Agent numbers are reused, so few runs need more. Further agents share their running returns.
_PLACES_FOR_AGENTS = 4096
_LARGE = 2**16  # The size from which `all_finite` checks an array by itself.


class AlgorithmState(Protocol):
    """A NamedTuple of arrays. A checkpoint names each by its path, such as "actor.parameters"."""

    @property
    def normalizer(self) -> Normalizer: ...

    def with_policy(self, weights: Parameters) -> Self:
        """Return this initial state, with its policy's weights replaced, for a warm start."""

    def with_critic(self, weights: Parameters) -> Self:
        """The same for its critic's weights. A critic with other layers is passed over."""

    def resumed(self, fresh: Self, same_episodes: bool) -> Self:
        """Adapt this checkpointed state to the run. `fresh` is from `init`. Both hold NumPy."""


@dataclass(frozen=True)
class Algorithm(ABC, Generic[Settings]):
    """A pytree whose leaves are its float settings, so changing them needs no recompilation."""

    settings: Settings
    architecture: Architecture
    environment_frames: int = 1  # How many frames the environment itself stacks.
    dense: bool = True  # Whether each agent has its own column in a rollout.
    extra_metrics: bool = False  # Whether to compute the metrics that only Unity's reports show.
    objectives: Objectives = NO_OBJECTIVES
    extras: Extras = ()  # Those that the environment gives with each step.
    threads: int = 1  # The most that its kernels use.
    finds_horizon: bool = False  # Whether its learner chooses `gamma` as the run goes on.

    # The parts of the state, besides the policy, that a warm start copies from the earlier run.
    warm_start_paths: ClassVar[tuple[str, ...]] = ()
    reads_next_mask: ClassVar[bool] = False  # Whether its targets depend on the next actions.

    @staticmethod
    @abstractmethod
    def head(settings: Any) -> HeadKind: ...

    def check_spaces(self) -> None:
        """Raise if the algorithm cannot learn with these observation and action spaces."""
        return None

    @abstractmethod
    def init(self, rng: np.random.Generator, columns: int) -> AlgorithmState:
        """The initial state, as NumPy arrays, for rollouts of shape [T, columns]."""

    @abstractmethod
    def acting(self, state: Any) -> Acting: ...

    @abstractmethod
    def saved_critic(self, state: Any) -> Parameters:
        """The weights that `Policy.value` needs, from a state in NumPy. See policy/critics.py."""

    @abstractmethod
    def update(self, state: Any, rollout: Transitions, progress: Array) -> tuple[Any, Metrics]:
        """Learn from one rollout. `progress` is the share of the run that came before it."""

    def unit(self, state: Any) -> Parameters:
        """What a critic's output of 1 is worth in rewards: NaN if it mixes in other rewards."""
        is_mixed = self.objectives.rewarding and self.settings.learns_from_replay
        return state.normalizer.unit(
            self.settings, 0.0 if is_mixed else self.objectives.task_weight
        )

    @property
    def heeds_reward(self) -> bool:
        """False where the user has turned the environment's reward off."""
        settings = self.settings
        return bool(
            self.objectives.task_weight and (settings.normalize_rewards or settings.reward_scale)
        )

    def concern(self, metrics: Mapping[str, float]) -> str | None:
        """The warning to give if the metrics stay like this for a while, or None."""
        return None

    @property
    def multiplications(self) -> int:
        """About how many the largest network does for one observation."""
        trunks = self.architecture.trunk, self.architecture.critic.trunk
        return max(sum(block.multiplications for block in trunk.blocks) for trunk in trunks)

    @property
    def most_rows(self) -> int:
        """That any part of an update works on at once."""
        return max(self.settings.rollout_size, self.settings.batch_rows)

    @property
    def value_count(self) -> int:
        """How many values the critic has. With more than one, the first is of the task's reward,
        and each of the others of one objective's. With one, it is of their sum."""
        rewarding = self.objectives.rewarding
        return 1 + len(rewarding) if self.values_rewards_apart else 1

    @property
    def values_rewards_apart(self) -> bool:
        return not self.settings.learns_from_replay

    @property
    def recurrence(self) -> NoRecurrence:
        kind = Recurrence if self.architecture.memory else NoRecurrence
        return kind(self.architecture, self.settings, self.dense)

    def context(self, state: Any, progress: Array) -> Context:
        """What the auxiliary objectives may read."""
        states, shown = state.auxiliary or {}, state.demonstrations or {}
        length = self.settings.sequence_length
        return Context(states, state.normalizer.weights(), shown, length, progress)

    def places_for_agents(self, columns: int) -> int:
        """How many agents the state keeps a running return for."""
        return columns if self.dense else max(_PLACES_FOR_AGENTS, self.settings.num_envs)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        jax.tree_util.register_pytree_node(cls, _flatten, partial(_unflatten, cls))


def all_finite(state: Any, metrics: Metrics) -> Array:
    learned = [part for name, part in state._asdict().items() if name not in DATA]
    losses = [value for name, value in metrics.items() if name.endswith("loss")]
    arrays = [leaf for leaf in jax.tree.leaves((learned, losses)) if leaf.dtype == np.float32]
    # Small arrays are joined, since each check is compiled apart. Large ones would be slow to copy.
    small = jnp.concat([array.reshape(-1) for array in arrays if array.size < _LARGE])
    large = (array for array in arrays if array.size >= _LARGE)
    return jnp.stack([jnp.isfinite(array).all() for array in (small, *large)]).all()


def new_key(rng: np.random.Generator) -> np.ndarray:
    """A raw JAX key, made without running JAX."""
    return rng.integers(2**32, size=2, dtype=np.uint32)


def _flatten(algorithm: Algorithm) -> tuple[list[Any], Any]:
    values = vars(algorithm.settings)
    # Inside compiled code the floats are tracers, so pick out the other settings by their type.
    fixed = {
        name: value
        for name, value in values.items()
        if value is None or isinstance(value, (int, str, tuple))
    }
    floats = tuple(name for name in values if name not in fixed)
    _, *other_fields = vars(algorithm).values()
    static = type(algorithm.settings), floats, tuple(fixed.items()), tuple(other_fields)
    return [values[name] for name in floats], static


def _unflatten(kind: type[Algorithm], static: Any, leaves: Any) -> Algorithm:
    settings, floats, fixed, other_fields = static
    return kind(settings(**dict(zip(floats, leaves, strict=True)), **dict(fixed)), *other_fields)
