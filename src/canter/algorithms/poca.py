"""Multi-agent posthumous credit assignment (MA-POCA, Cohen et al. 2021, arXiv 2111.05992).

The actor and its objective are PPO's. The reward is the whole group's, and the critic attends to an
agent's mates. It gives the value V, from what they all see, and the counterfactual baseline B,
which also knows what the mates did. The advantage G - B thus shows what an agent's own action
added.

An agent that dies goes on with the returns of a mate, so it is credited with what its group earns
afterwards. In the paper it gets only the critic's estimate of that.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np

from canter.algorithms.ppo import PPO
from canter.collect.transitions import Mates, Transitions
from canter.learning import actor_critic as on_policy
from canter.learning import advantages as preparation
from canter.learning.actor_critic import Batch, OnPolicy, State
from canter.learning.advantages import Estimates, Steps, flattened
from canter.learning.algorithm import Metrics
from canter.learning.optimization import map_in_pieces
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array, Parameters, join, take
from canter.policy.blocks.base import Initializer, Network
from canter.policy.blocks.dense import ACTIVATIONS, dense, init_dense, orthogonal
from canter.policy.masks import MASKED_LOGIT
from canter.policy.observations import Inputs

_HEADS, _HEAD_SIZE = 4, 16
_WIDTH = _HEADS * _HEAD_SIZE  # Of a mate's embedding.


class Group(NamedTuple):
    """The mates of each step. Arrays are [N, most mates, ...]."""

    inputs: Inputs
    actions: Array
    is_present: Array
    baseline: Array = None  # [N]: B before the update.


@dataclass(frozen=True)
class GroupCritic:
    """PPO's critic, whose hidden layers also read a summary of the mates.

    In the paper every member attends to every other, for each member's estimate. Here only the
    agent itself asks, so a step costs in proportion to the group's size and not to its square.
    """

    architecture: Architecture
    outputs: int = 1

    @cached_property
    def trunk(self) -> Network:
        return self.architecture.critic.network("trunk", _WIDTH + 1)

    @cached_property
    def encoders(self) -> Network:
        """For a mate's observation."""
        return replace(self.architecture.critic, memory=None, hidden=()).network("mates")

    @property
    def size(self) -> int:
        return self.trunk.size

    def init(self, rng: np.random.Generator, initializer: Initializer) -> Parameters:
        actions, own = self.architecture.actions, sum(part.size for part in self.trunk.encoders)
        parameters = self.trunk.init(rng, initializer) | self.encoders.init(rng, initializer)
        for name, size, draw in (
            ("mates.observation", self.encoders.size, initializer),
            ("mates.action", actions.continuous_size + sum(actions.branches), initializer),
            ("mates.query", own, orthogonal(0.1)),
        ):
            parameters |= init_dense(rng, name, size, _WIDTH, draw)
        return parameters | init_dense(rng, "baseline", self.size, self.outputs, orthogonal(1.0))

    def estimates(self, critic: Parameters, inputs: Inputs, group: Group) -> list[Array]:
        """V and B."""
        architecture, own = self.architecture, self.trunk.encode(critic, inputs)
        layer = partial(dense, critic, arithmetic=architecture.arithmetic)
        seen = layer("mates.observation", self.encoders.encode(critic, flattened(group.inputs)))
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
            features = self.trunk.transform(critic, own, inputs, join([summary, count]))
            found.append(
                on_policy.values_in(dense(critic, name, features, architecture.output_arithmetic))
            )
        return found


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


def estimate_in_groups(
    algorithm: OnPolicy, actor: Parameters, critic: Parameters, steps: Steps
) -> Estimates:
    settings, architecture, flat = (
        algorithm.settings,
        algorithm.architecture,
        flattened(steps.rollout),
    )
    rows, actions = flat.teamwork.rows, join(architecture.actions.features(flat.sample))

    def estimate(inputs: Inputs, is_present: Array) -> tuple[Group, list[Array]]:
        seen = inputs._replace(mask=None, recurrent_state=None)
        group = Group(take(seen, rows), actions[rows], is_present)
        of_piece = GroupCritic(architecture).estimates
        has_kernels = on_policy.has_kernels(algorithm)
        return group, map_in_pieces(
            lambda part: of_piece(critic, *part), (inputs, group), has_kernels
        )

    group, (value, baseline) = estimate(steps.inputs, rows >= 0)
    next_inputs = steps.read(flat.next_observation, steps.next_state)
    _, (next_value, _) = estimate(next_inputs, (rows >= 0) & ~flat.terminated[rows])
    gamma = preparation.discounts(algorithm, np.zeros((), bool))
    last_value = jnp.where(preparation.discounts(algorithm, flat.terminated) > 0, next_value, 0.0)
    decay = jnp.where(
        preparation.horizons_in(settings, steps.rollout)[:, 0], 0.0, settings.gae_lambda
    )
    returns = group_returns(flat.teamwork, flat.reward, value, last_value, gamma, decay)
    latest = architecture.actor(actor, steps.inputs)
    return Estimates(latest, value, returns, returns - baseline, group._replace(baseline=baseline))


@final
class POCA(PPO):
    def critic(self, state: State) -> Parameters:
        return self.unit(state)  # One agent's observation has no value.

    def first_state(self, rng: np.random.Generator, columns: int) -> State:
        return on_policy.init(self, rng, columns, GroupCritic(self.architecture, self.value_count))

    def prepare(
        self, state: State, rollout: Transitions, progress: Array
    ) -> tuple[State, Batch, Metrics]:
        return preparation.prepare(self, state, rollout, progress, estimate_in_groups)

    def loss(self, *arguments: Any) -> tuple[Array, Metrics]:
        """As `on_policy.loss`. B's loss has half the weight of V's, as in ML-Agents."""
        objective, value_loss_of, progress, actor, critic, batch = arguments
        value, baseline = GroupCritic(self.architecture).estimates(
            critic, batch.inputs, batch.group
        )
        value_loss = value_loss_of(value, batch)
        baseline_loss = value_loss_of(baseline, batch._replace(value=batch.group.baseline))
        distribution = self.architecture.actor(actor, batch.inputs)
        total, metrics = on_policy.total_loss(
            self.settings, objective, progress, distribution, value_loss + baseline_loss / 2, batch
        )
        return total, metrics | {"value_loss": value_loss, "baseline_loss": baseline_loss}
