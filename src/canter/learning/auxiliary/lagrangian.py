"""The terms that limits add to learning. Their multipliers come from learning/multipliers.py."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np

from canter.config.common import USUAL_GAMMA, AlgorithmSettings
from canter.envs.results import COST_KEY
from canter.learning.auxiliary.base import Auxiliary, Context, RewardInputs
from canter.learning.optimization import Metrics
from canter.policy.arrays import Array, Parameters
from canter.policy.observations import Inputs

_NEARLY_ONE = 0.99999


def cost_discount(settings: AlgorithmSettings) -> float:
    """A limit is on the whole episode's cost, however soon the rewards come. But a critic
    that learns from replay has one discount for both."""
    return settings.discount if settings.learns_from_replay else max(settings.discount, USUAL_GAMMA)


class Price(NamedTuple):
    multiplier: Array  # λ
    scale: Array  # What costs are divided by, as rewards are by the size of their return.


@dataclass(frozen=True)
class Limit(Auxiliary):
    carries_over = True
    first_multiplier: ClassVar[float] = 0.0

    def init(self, rng: np.random.Generator) -> Price:
        return Price(np.float32(self.first_multiplier), np.float32(1))

    def update(self, context: Context, steps: RewardInputs, keys: Array) -> tuple[Price, Metrics]:
        return context.states[self.name], {}


class Cost(Limit):
    """Maximises (R - λ C) / (1 + λ), as Stooke et al. 2020 do. PPO and A2C value the cost apart.
    The others work out the mixed reward of each step anew, whenever they replay it."""

    name = "cost"
    first_multiplier = 0.3  # Or a policy may have settled on a costly habit before λ has risen.

    def rewards(self, context: Context, steps: RewardInputs) -> Array:
        assert steps.extras
        return -steps.extras[COST_KEY] / context.states[self.name].scale

    def multiplier(self, context: Context) -> Array:
        return context.states[self.name].multiplier


class Smoothness(Limit):
    """λ |μ(s') - μ(s)|, the temporal term of Mysore et al. 2021. It is about the likeliest action,
    so exploration's noise costs nothing."""

    name = "smoothness"
    has_actor_loss = True

    def draw(self, context: Context, key: Array, steps: RewardInputs) -> Any:
        return steps.next_inputs, ~steps.terminated

    def actor_loss(
        self, context: Context, actor: Parameters, inputs: Inputs, drawn: Any
    ) -> tuple[Array, Metrics]:
        architecture, (after, goes_on) = self.architecture, drawn
        actor = {"log_std": jnp.zeros(1)} | actor  # TD3's has none.
        now, then = (
            architecture.output.mode(architecture.actor(actor, own)) for own in (inputs, after)
        )
        if architecture.output.squashes_mean:  # Or it would stop changing by saturating, for good.
            now, then = (jnp.arctanh(own.clip(-_NEARLY_ONE, _NEARLY_ONE)) for own in (now, then))
        # Unclipped, or an action that jumps from beyond one bound to the other would get no push.
        changes = jnp.abs(then - now)[:, : architecture.actions.continuous_size].mean(axis=1) / 2
        return context.states[self.name].multiplier * (changes * goes_on).mean(), {}
