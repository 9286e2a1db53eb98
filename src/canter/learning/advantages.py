"""What an on-policy critic makes of a rollout: its values, value targets and advantages."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.collect.transitions import Transitions
from canter.config.on_policy import OnPolicySettings
from canter.learning.minibatches import Batch
from canter.learning.returns import at_horizon
from canter.policy.arrays import Array
from canter.policy.distributions import Distribution
from canter.policy.observations import Inputs
from canter.policy.spaces import Leaves

LARGEST_WEIGHT = 2.0  # Caps importance weights, so that one rare action cannot dominate an update.


class Steps(NamedTuple):
    """A rollout, as the networks read it."""

    rollout: Transitions  # [T, B], with rewards as they are learned from.
    inputs: Inputs  # [T × B], as are the rest.
    next_state: Array | None  # The recurrent state before each next observation.
    read: Callable[[Leaves, Array], Inputs]  # From observations and their recurrent states.


class Estimates(NamedTuple):
    """What the networks make of a rollout before the update. Every array is [T × B, ...]."""

    distribution: Distribution
    value: Array
    value_target: Array
    advantage: Array
    for_critic: Any = None  # For `Batch`.


def flattened(rollout: Any) -> Any:
    """[T, B, ...] to [T × B, ...]. A reshape cannot work out -1 for an array that is empty."""
    return jax.tree.map(lambda array: jax.lax.collapse(array, 0, 2), rollout)


def horizons_in(settings: OnPolicySettings, rollout: Transitions) -> Array:
    """True where `time_horizon` makes a return bootstrap."""
    if not settings.time_horizon:
        return np.zeros(rollout.terminated.shape, bool)
    return at_horizon(rollout.terminated | rollout.interrupted, settings.time_horizon)


def decoupled(batch: Batch, latest: Distribution) -> Batch:
    """For samples from an older policy μ: use the latest policy as π_old, and weigh each advantage
    by π_latest(a | s) / μ(a | s), the decoupled objective of Hilton et al. 2022."""
    log_probability = latest.log_probability(batch.sample)
    weight = jnp.exp(jnp.minimum(log_probability - batch.log_probability, math.log(LARGEST_WEIGHT)))
    return batch._replace(
        distribution=latest, log_probability=log_probability, advantage=weight * batch.advantage
    )
