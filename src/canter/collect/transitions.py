"""What collectors produce and algorithms consume."""

from typing import Any, NamedTuple

import numpy as np

from canter.policy.arrays import Array, Parameters
from canter.policy.distributions import Distribution
from canter.policy.spaces import Leaves


class Transitions(NamedTuple):
    """Raw steps: nothing here is normalised or clipped.

    In a rollout every array is [T, B, ...], and row t + 1 of a column follows on from row t unless
    row t was terminated, truncated or cut.
    """

    observation: Leaves
    sample: Array
    distribution: Distribution | None  # The policy's distribution, which gave the sample.
    reward: Array
    next_observation: Leaves
    terminated: Array
    truncated: Array
    # The next three fields are only for rollouts in which agents share one column.
    # How many rows back this agent's previous transition is, if in an earlier rollout, or else 0.
    # In the replay buffer a link points forwards instead, to the agent's next transition.
    link: Array | None = None
    cut: Array | None = None  # The next row is another agent's. This episode may go on later.
    agent: Array | None = None
    recurrent_state: Array = None  # With memory: the agent's, from before the observation.
    # Named arrays, or tuples of them, that only their maker and their reader know the meaning of.
    extras: dict[str, Any] | None = None

    @property
    def ended(self) -> Array:
        """True where an episode is over."""
        return self.terminated | self.truncated

    @property
    def interrupted(self) -> Array:
        """True where the next row does not follow on, though the future may still have value."""
        return self.truncated if self.cut is None else self.truncated | self.cut


class Demonstrations(NamedTuple):
    """Episodes that somebody else played, one after another, as [N, ...] arrays."""

    steps: Transitions
    # Whether a step has the reward and the next observation that replay needs.
    is_whole: np.ndarray
    advice: np.ndarray | None = None  # The samples to clone, if not those that were played.


class Experience(NamedTuple):
    """Any number of transitions, as [N, ...] arrays. Each agent's transitions are in time order."""

    agents: np.ndarray
    transitions: Transitions
    info: np.ndarray | None = None  # As in `Outcomes`. Learning has no use for it.
    step_info: np.ndarray | None = None  # As in `Outcomes`.
    unplayed: tuple[float, ...] = ()  # The returns of episodes that had no action, and so no row.


class Acting(NamedTuple):
    """What a collector needs from a learner."""

    weights: Parameters
    warming_up: Array  # Whether to ignore the weights, and act uniformly at random.
