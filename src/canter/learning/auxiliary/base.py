"""An auxiliary objective: a further reward, a further loss for the actor, or both."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from canter.learning.auxiliary.examples import Examples
from canter.learning.optimization import Metrics
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array, Parameters
from canter.policy.observations import Inputs

SOURCE = "0"  # Names the demonstrations of a run that has only one set.


class RewardInputs(NamedTuple):
    """Played steps, as networks read them. Every array is [B, ...]."""

    inputs: Inputs
    sample: Array
    next_inputs: Inputs
    terminated: Array
    revisits: Array = None  # Only in a rollout: see revisits.py.
    extras: dict[str, Any] | None = None


class Context(NamedTuple):
    """What an objective may read of an algorithm's state and of the run."""

    states: dict[str, Any]  # Of each objective that has one, by its name.
    statistics: Parameters  # Of observations.
    demonstrations: dict[str, Examples]  # By source.
    sequence_length: int
    progress: Array


@dataclass(frozen=True)
class Auxiliary:
    """It is a static part of the algorithm, so all that it learns is in its state."""

    architecture: Architecture  # The policy's.
    weight: float
    gamma: float | None = None  # The discount of its reward. None if it gives none.
    source: str | None = None  # The demonstrations that it needs.

    name: ClassVar[str]
    has_actor_loss: ClassVar[bool] = False
    carries_over: ClassVar[bool] = False  # Whether a warm start takes its state.
    # Of its reward:
    is_episodic: ClassVar[bool] = True  # Whether its return stops where an episode terminates.
    needs_own_value: ClassVar[bool] = False  # Whether SAC must value it apart from the task's.
    reads_revisits: ClassVar[bool] = False

    def init(self, rng: np.random.Generator) -> Any:
        """Its first state, as a tree of NumPy arrays, or None."""
        return None

    def rewards(self, context: Context, steps: RewardInputs) -> Array:
        """[B], with its weight."""
        raise NotImplementedError

    def multiplier(self, context: Context) -> Array | None:
        """A further weight of its reward, which may change too fast for a critic to follow."""
        return None

    def draw(self, context: Context, key: Array, steps: RewardInputs) -> Any:
        """Anything else that `actor_loss` needs, with a row for each of the played steps."""
        return None

    def actor_loss(
        self, context: Context, actor: Parameters, inputs: Inputs, drawn: Any
    ) -> tuple[Array, Metrics]:
        """With its weight. `inputs` are those of the batch that the actor is learning from."""
        raise NotImplementedError

    def update(self, context: Context, steps: RewardInputs, keys: Array) -> tuple[Any, Metrics]:
        """Its state after one step of learning. `keys` are two random keys."""
        raise NotImplementedError
