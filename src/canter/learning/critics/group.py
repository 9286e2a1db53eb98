"""POCA's critic, which attends to an agent's mates. algorithms/poca.py says what it is for."""

import math
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.collect.groups import MATES, Mates
from canter.learning.advantages import Estimates, Steps, flattened, horizons_in
from canter.learning.critics.value import SquaredError, ValueCritic, squeezed
from canter.learning.minibatches import Batch
from canter.learning.optimization import Metrics
from canter.learning.pieces import map_in_pieces
from canter.policy.arrays import Array, Parameters, join, take
from canter.policy.blocks.base import Initializer, Network
from canter.policy.blocks.dense import dense, init_dense, orthogonal
from canter.policy.blocks.stacks import ACTIVATIONS, side_by_side
from canter.policy.distributions import Distribution
from canter.policy.masks import MASKED_LOGIT
from canter.policy.observations import Inputs

_HEADS, _HEAD_SIZE = 4, 16
_WIDTH = _HEADS * _HEAD_SIZE  # Of a mate's embedding.


class MateInputs(NamedTuple):
    """The mates of each step. Arrays are [N, most mates, ...]."""

    inputs: Inputs
    actions: Array
    is_present: Array
    baseline: Array = None  # [N]: B before the update.


class GroupCritic(ValueCritic):
    """PPO's critic, whose hidden layers also read a summary of the mates.

    In the paper every member attends to every other, for each member's estimate. Here only the
    agent itself asks, so a step costs in proportion to the group's size and not to its square.
    """

    def init(self, rng: np.random.Generator, hidden: Initializer) -> Parameters:
        trunk, encoders = self._trunk, self._encoders
        actions = self.algorithm.architecture.actions
        own = sum(part.size for part in trunk.encoders)
        parameters = trunk.init(rng, hidden) | encoders.init(rng, hidden)
        for name, size, draw in (
            ("mates.observation", encoders.size, hidden),
            ("mates.action", actions.continuous_size + sum(actions.branches), hidden),
            ("mates.query", own, orthogonal(0.1)),
        ):
            parameters |= init_dense(rng, name, size, _WIDTH, draw)
        for name in ("baseline", "value"):
            parameters |= self.last_layer(rng, name, trunk.size)
        return parameters

    def values(
        self, actor: Parameters, critic: Parameters, batch: Batch
    ) -> tuple[Distribution, Any]:
        values = self.value_and_baseline(critic, batch.inputs, batch.for_critic)
        return self.algorithm.architecture.actor(actor, batch.inputs), values

    def loss(self, values: Any, batch: Batch, error: SquaredError) -> tuple[Array, Metrics]:
        """B's loss has half the weight of V's, as in ML-Agents."""
        of_value = error(values[0], batch)
        of_baseline = error(values[1], batch._replace(value=batch.for_critic.baseline))
        return of_value + of_baseline / 2, {"value_loss": of_value, "baseline_loss": of_baseline}

    def saved_weights(self, critic: Parameters) -> Parameters:
        return {}  # One agent's observation has no value.

    def estimate(self, actor: Parameters, critic: Parameters, steps: Steps) -> Estimates:
        settings, architecture = self.algorithm.settings, self.algorithm.architecture
        flat, discounts = flattened(steps.rollout), self.algorithm.objectives.discounts
        mates, actions = flat.extras[MATES], join(architecture.actions.features(flat.sample))

        def estimate(inputs: Inputs, is_present: Array) -> tuple[MateInputs, list[Array]]:
            seen = inputs._replace(mask=None, recurrent_state=None)
            group = MateInputs(take(seen, mates.rows), actions[mates.rows], is_present)
            return group, map_in_pieces(
                lambda part: self.value_and_baseline(critic, *part),
                (inputs, group),
                architecture.has_kernels,
            )

        group, (value, baseline) = estimate(steps.inputs, mates.rows >= 0)
        next_inputs = steps.read(flat.next_observation, steps.next_state)
        _, (next_value, _) = estimate(next_inputs, (mates.rows >= 0) & ~flat.terminated[mates.rows])
        gamma = discounts(settings.discount, np.zeros((), bool))
        last_value = jnp.where(discounts(settings.discount, flat.terminated) > 0, next_value, 0.0)
        decay = jnp.where(horizons_in(settings, steps.rollout)[:, 0], 0.0, settings.gae_lambda)
        returns = group_returns(mates, flat.reward, value, last_value, gamma, decay)
        latest, group = architecture.actor(actor, steps.inputs), group._replace(baseline=baseline)
        return Estimates(latest, value, returns, returns - baseline, group)

    def value_and_baseline(
        self, critic: Parameters, inputs: Inputs, group: MateInputs
    ) -> list[Array]:
        architecture, own = self.algorithm.architecture, self._trunk.encode(critic, inputs)
        layer = partial(dense, critic, arithmetic=architecture.arithmetic)
        seen = layer("mates.observation", self._encoders.encode(critic, flattened(group.inputs)))
        done = layer("mates.action", flattened(group.actions))
        query = layer("mates.query", own).reshape(-1, 1, _HEADS, _HEAD_SIZE)
        is_present = group.is_present[..., None]
        count = jnp.log1p(is_present.sum(axis=1, dtype=np.float32))  # A weighted mean hides it.
        found = []
        for name, sums in (("value", seen), ("baseline", seen + done)):
            mates = ACTIVATIONS[architecture.activation](sums)
            mates = mates.reshape(*group.is_present.shape, _HEADS, _HEAD_SIZE)
            scores = (query * mates).sum(axis=-1) / math.sqrt(_HEAD_SIZE)
            weights = jax.nn.softmax(jnp.where(is_present, scores, MASKED_LOGIT), axis=1)
            summary = ((weights * is_present)[..., None] * mates).sum(axis=1).reshape(-1, _WIDTH)
            features = self._trunk.stack(critic, own, inputs, join([summary, count]))
            found.append(self.with_output(critic, name, features))
        return list(map(squeezed, side_by_side(*found)))

    @cached_property
    def _trunk(self) -> Network:
        return self.algorithm.architecture.critic.network("trunk", _WIDTH + 1)

    @cached_property
    def _encoders(self) -> Network:
        """For a mate's observation."""
        return replace(self.algorithm.architecture.critic, memory=None, hidden=()).network("mates")


def group_returns(
    mates: Mates, reward: Array, value: Array, last_value: Array, gamma: Array, decay: Array
) -> Array:
    """G = r + γ ((1 - λ) V' + λ G'), where the primes are those of a step's successor.

    A step without one takes its `last_value` for both. `decay` is each step's λ.
    """

    def step(returns: Array, row: Array) -> tuple[Array, None]:
        heir = mates.heir[row]
        later = mates.successor[heir]
        ahead = value[later] + decay[heir] * (returns[later] - value[later])
        ahead = jnp.where(later < 0, last_value[heir], ahead)
        return returns.at[row].set(reward[heir] + gamma * ahead), None

    return jax.lax.scan(step, jnp.zeros_like(value), mates.order)[0]
