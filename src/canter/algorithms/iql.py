"""Implicit Q-learning (Kostrikov et al. 2022), which never values an action that was not logged.

A plain clone of the logs learns alongside, for the case that they support nothing better.
"""

from typing import NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np

from canter.collect.transitions import Acting
from canter.config.offline import IQLSettings
from canter.learning.algorithm import Algorithm, new_key
from canter.learning.critics.twins import TwinCritics
from canter.learning.offline.dataset import Dataset
from canter.learning.optimization import Metrics, Packed, Trainable, every, learning_rates
from canter.learning.replay import update as replay
from canter.learning.replay.batches import Batch, batch_at, draw_batches
from canter.policy.arrays import Array, Parameters
from canter.policy.blocks.dense import dense_layer, fan_in, init_dense
from canter.policy.distributions import Distribution
from canter.policy.heads import HeadKind
from canter.policy.observations import Inputs

LARGEST_WEIGHT = 100.0
_CLONE_DELAY = 4  # The policy's steps for each of the clone's.
# The first and the last width of a continuous action's likelihood, where its bounds are at ±1.
_WIDEST, _NARROWEST = 1.5, 0.3
_STD = 0.1  # The policy's deviation. It is not learned, and matters only for sampled actions.


class State(NamedTuple):
    actor: Trainable
    clone: Trainable
    value: Trainable
    critics: Trainable
    target_critics: Packed
    key: Array


def expectile_loss(errors: Array, expectile: float) -> Array:
    """Equation 5: E[|τ - 1(u < 0)| u²], where u = Q(s, a) - V(s)."""
    return (jnp.where(errors < 0, 1 - expectile, expectile) * errors**2).mean()


def advantage_weights(advantages: Array, inverse_temperature: float) -> Array:
    """Equation 7: exp(β A). Here A is in its own deviations, so that β suits any rewards."""
    exponents = inverse_temperature * advantages / (advantages.std() + 1e-8)
    weights = jnp.exp(jnp.minimum(exponents, np.log(LARGEST_WEIGHT)))
    return weights / weights.mean()


@final
class IQL(Algorithm[IQLSettings]):
    @staticmethod
    def head(settings: IQLSettings) -> HeadKind:
        return "free_std"

    @property
    def critics(self) -> TwinCritics:
        return TwinCritics(self)

    def init(self, rng: np.random.Generator, columns: int = 1) -> State:  # type: ignore[override]
        architecture, trunk = self.architecture, self.architecture.critic.trunk
        value = trunk.init(rng, fan_in) | init_dense(rng, "value", trunk.size, 1, fan_in)
        actors = [architecture.init(rng, fan_in, fan_in, _STD) for _ in range(2)]
        actor, clone, value_, critics = (
            replay.trainable(self, own) for own in (*actors, value, self.critics.init(rng))
        )
        return State(actor, clone, value_, critics, critics.parameters.copy(), new_key(rng))

    def acting(self, state: State) -> Acting:
        return Acting(state.actor.parameters.unpack(), False)

    def saved_critic(self, state: State) -> Parameters:
        return state.value.parameters.unpack()

    def update(self, state: State, logs: Dataset, progress: Array) -> tuple[State, Metrics]:  # type: ignore[override]
        """`rollout_steps` gradient steps. Small batches are drawn all at once."""
        architecture, steps = self.architecture, self.settings.rollout_steps
        count = 1 if architecture.observations.images or architecture.memory else steps
        rate, _ = learning_rates(self.settings, progress)
        # A wide t has one mode. Narrowing it slowly follows that to the heaviest of several.
        width = _WIDEST * (_NARROWEST / _WIDEST) ** jnp.minimum(2 * progress, 1)

        def burst(state: State, first: Array) -> tuple[State, Metrics]:
            key, batches = draw_batches(self, logs, state.key, count, 0)

            def step(state: State, index: Array) -> tuple[State, Metrics]:
                return self.gradient_step(
                    state, batch_at(batches, index), first + index, rate, width
                )

            return jax.lax.scan(step, state._replace(key=key), np.arange(count))

        state, metrics = jax.lax.scan(burst, state, np.arange(0, steps, count))
        return state, jax.tree.map(jnp.mean, metrics) | {"learning_rate": rate}

    def values(self, parameters: Parameters, inputs: Inputs) -> Array:
        """V(s), as [B]."""
        trunk = self.architecture.critic.trunk
        hidden = trunk.stack(parameters, trunk.encode(parameters, inputs), inputs)
        last = dense_layer(parameters, "value", self.architecture.output_arithmetic)
        return hidden.then(last).output()[:, 0]

    def value_loss(self, parameters: Parameters, batch: Batch, q: Array) -> tuple[Array, Array]:
        advantages = q - self.values(parameters, batch.inputs)
        return expectile_loss(advantages, self.settings.expectile), advantages

    def actor_loss(self, actor: Parameters, batch: Batch, weights: Array, width: Array) -> Array:
        """Equation 7. Amounts have the likelihood of Student's t, which seeks the mode. A Gaussian
        would give the mean of two habits, which may be an action that nobody ever tried."""
        architecture = self.architecture
        distribution = architecture.actor(actor, batch.inputs)
        size = architecture.actions.continuous_size
        losses = jnp.zeros(len(batch.action))
        if size:
            errors = (architecture.output.mode(distribution) - batch.action)[:, :size]
            losses += size * width * jnp.log1p((errors**2).mean(axis=1) / width**2)
        if distribution.logits:
            choices = Distribution(None, None, distribution.logits)
            losses -= choices.log_probability(batch.action[:, size:])
        return (weights * losses).mean()

    def gradient_step(
        self, state: State, batch: Batch, number: Array, rate: Array, width: Array
    ) -> tuple[State, Metrics]:
        """Algorithm 1's two loops, run as one."""

        def descend(network: Trainable, gradient: Parameters) -> Trainable:
            return replay.descend(self.settings, network, gradient, rate)

        def cloned(network: Trainable, weights: Array) -> tuple[Trainable, Array]:
            actor = network.parameters.unpack()
            loss, gradient = jax.value_and_grad(self.actor_loss)(actor, batch, weights, width)
            return descend(network, gradient), loss

        value = state.value.parameters.unpack()
        q = jnp.minimum(*self.critics.taken_values(state.target_critics.unpack(), batch))
        value_gradient = jax.value_and_grad(self.value_loss, has_aux=True)
        (value_loss, advantages), of_value = value_gradient(value, batch, q)

        # Equation 6: Q(s, a) is fitted to r + γ V(s').
        target = batch.reward + batch.discount * self.values(value, batch.next_inputs)
        q_gradient = jax.value_and_grad(self.critics.loss, has_aux=True)
        (q_loss, _), of_critics = q_gradient(state.critics.parameters.unpack(), batch, target)
        critics = descend(state.critics, of_critics)
        targets = state.target_critics.towards(critics.parameters, self.settings.tau)

        weights = advantage_weights(advantages, self.settings.inverse_temperature)
        actor, policy_loss = cloned(state.actor, weights)
        clone = every(_CLONE_DELAY, number, lambda: cloned(state.clone, 1.0)[0], state.clone)
        state = State(actor, clone, descend(state.value, of_value), critics, targets, state.key)
        return state, {"value_loss": value_loss, "q_loss": q_loss, "policy_loss": policy_loss}
