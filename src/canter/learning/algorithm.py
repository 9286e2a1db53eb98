"""The base class of algorithms: settings and an architecture, with pure functions of a state.

Each algorithm is a final class that calls the shared functions in on_policy.py or in
replay/update.py. The table that names the algorithms is in config/algorithms.py.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from canter.collect.transitions import Acting, Transitions
from canter.config.common import AlgorithmSettings
from canter.config.config import Config, tagged
from canter.config.declaration import Tag
from canter.envs.contract import Behavior
from canter.learning.auxiliary.guidance import NO_GUIDANCE, Guidance, guidance_for
from canter.learning.normalization import Normalizer
from canter.native.matmul import PLAIN, MatmulBackend
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array, Parameters
from canter.policy.heads import HeadKind
from canter.policy.spaces import keys_of

Settings = TypeVar("Settings", bound=AlgorithmSettings)
# Metrics whose names start with an underscore stay out of metrics.csv.
Metrics = dict[str, Array]

DATA = ("replay", "demonstrations")  # The parts of a state that are large, and are not learned.

# Agent numbers are reused, so few runs need more. Further agents share their running returns.
_PLACES_FOR_AGENTS = 4096


class AlgorithmState(Protocol):
    """A NamedTuple of arrays. A checkpoint names each by its path, such as "actor.parameters"."""

    @property
    def normalizer(self) -> Normalizer: ...

    def with_policy(self, weights: Parameters) -> Self:
        """Return this initial state, with its policy's weights replaced, for a warm start."""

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
    guidance: Guidance = NO_GUIDANCE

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
    def critic(self, state: Any) -> Parameters:
        """The weights that `Policy.value` needs, from a state in NumPy. See policy/critics.py."""

    @abstractmethod
    def update(self, state: Any, rollout: Transitions, progress: Array) -> tuple[Any, Metrics]:
        """Learn from one rollout. `progress` is the share of the run that came before it."""

    def unit(self, state: Any) -> Parameters:
        """The critic's UNIT. One value for the task and its signals together has none."""
        is_mixed = self.guidance.signals and self.settings.learns_from_replay
        return state.normalizer.unit(self.settings, 0.0 if is_mixed else self.guidance.task_weight)

    @property
    def heeds_reward(self) -> bool:
        """False where the user has turned the environment's reward off."""
        settings = self.settings
        return bool(
            self.guidance.task_weight and (settings.normalize_rewards or settings.reward_scale)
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
    def value_count(self) -> int:
        """How many values the critic has. With more than one, the first is of the task's reward,
        and each of the others of one signal's. With one, it is of their sum."""
        return 1 if self.settings.learns_from_replay else 1 + len(self.guidance.signals)

    def places_for_agents(self, columns: int) -> int:
        """How many agents the state keeps a running return for."""
        return columns if self.dense else max(_PLACES_FOR_AGENTS, self.settings.num_envs)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        jax.tree_util.register_pytree_node(cls, _flatten, partial(_unflatten, cls))


def create_algorithm(
    config: Config, behavior: Behavior, encoder: Any = None, arithmetic: MatmulBackend = PLAIN
) -> Algorithm:
    """Build the config's algorithm. Passing a user's `encoder` starts JAX, which traces it."""
    name, settings = config.run.algo, config.algorithm
    kind: type[Algorithm] = getattr(import_module(f"canter.algorithms.{name}"), name.upper())
    shaping = {
        key: value for key, value in vars(settings).items() if key in tagged(Tag.SHAPES_POLICY)
    }
    # Where agents have different spaces, each policy takes the keys that it has.
    own_keys = keys_of(behavior.observation_space)
    shaping["critic_observations"] = tuple(k for k in own_keys if k in settings.critic_observations)
    architecture = Architecture(
        behavior.observation_space,
        behavior.action_space,
        head=kind.head(settings),
        separate_mask=behavior.separate_mask,
        unity_package=behavior.unity_package,
        teams=behavior.teams,
        instruction_set=arithmetic.instruction_set,
        bfloat16=arithmetic.bfloat16,
        critic_hidden=settings.critic_hidden,
        **shaping,
    )
    dense = behavior.dense and settings.rows_per_step == 1  # Hindsight adds steps as episodes end.
    algorithm = kind(
        settings,
        architecture.with_encoder(encoder),
        behavior.frames,
        dense,
        guidance=guidance_for(config),
    )
    algorithm.check_spaces()
    return algorithm


def all_finite(state: Any, metrics: Metrics) -> Array:
    learned = [part for name, part in state._asdict().items() if name not in DATA]
    losses = [value for name, value in metrics.items() if name.endswith("loss")]
    arrays = [leaf for leaf in jax.tree.leaves((learned, losses)) if leaf.dtype == np.float32]
    return jnp.isfinite(jnp.concat([array.reshape(-1) for array in arrays])).all()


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
