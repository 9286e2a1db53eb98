"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018, arXiv 1812.05905).

Discrete actions follow Christodoulou 2019: a critic has one output for each value of a choice, so
expectations over choices are exact sums. With several choices, Q is the sum of one output from
each. A critic takes the continuous part of an action as input. The two parts of an action each
have their own temperature.
"""

import math
from dataclasses import replace
from typing import NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np

from canter.algorithms import twin_critics
from canter.algorithms.algorithm import Algorithm, Metrics
from canter.algorithms.optimization import Optimizer, Packed, Trainable, learning_rates
from canter.algorithms.replay import update as replay
from canter.algorithms.replay.update import Batch, State
from canter.algorithms.twin_critics import q_values
from canter.collect.transitions import Acting, Transitions
from canter.config.algorithms import SACSettings
from canter.policy.arrays import Array, Parameters
from canter.policy.blocks.dense import fan_in
from canter.policy.distributions import Distribution
from canter.policy.heads import HeadKind
from canter.policy.masks import MASKED_LOGIT
from canter.policy.observations import Inputs

# Where the target entropy cannot be met, log α would otherwise run off without end.
LOG_TEMPERATURE_LIMITS = (-20.0, 10.0)


class Networks(NamedTuple):
    actor: Trainable
    critics: Trainable
    target_critics: Packed
    log_temperature: Trainable  # log α, for the continuous part and for the discrete part.

    def with_policy(self, weights: Parameters) -> "Networks":
        return self._replace(actor=self.actor.with_parameters(weights))


class SoftAction(NamedTuple):
    """What the policy does in a batch of states."""

    continuous: Array | None  # [B, C], sampled by reparameterisation.
    probabilities: Array  # [B, outputs of a critic]
    entropy: Array  # [B, 2]: continuous, then discrete. The first is -log π of the sample.
    target_entropy: Array  # [B, 2]


def squashed_sample(distribution: Distribution, noise: Array) -> tuple[Array, Array]:
    """Appendix C: a = tanh(u), with log π(a) = log N(u) - Σ log(1 - tanh²(u))."""
    gaussian = distribution._replace(logits=())
    raw = gaussian.sample(noise)
    # log(1 - tanh²(u)), in a form that stays finite where tanh has saturated.
    log_slope = 2 * (math.log(2) - raw - jax.nn.softplus(-2 * raw))
    return jnp.tanh(raw), gaussian.log_probability(raw) - log_slope.sum(axis=-1)


@final
class SAC(Algorithm[SACSettings]):
    warm_start_paths = (*twin_critics.WARM_START_PATHS, "networks.log_temperature.parameters")
    reads_next_mask = True

    @staticmethod
    def head(settings: SACSettings) -> HeadKind:
        return "squashed"

    def check_spaces(self) -> None:
        twin_critics.check_bounded("sac", self.architecture)

    def init(self, rng: np.random.Generator, columns: int) -> State:
        architecture = self.architecture
        actor = replay.trainable(self, architecture.init(rng, fan_in, fan_in))
        outputs = sum(architecture.actions.branches) or 1
        critics = replay.trainable(self, twin_critics.init(architecture, rng, outputs))
        log_alpha = np.full(2, math.log(self.settings.initial_temperature), np.float32)
        log_temperature = replay.trainable(self, {"value": log_alpha})
        networks = Networks(actor, critics, critics.parameters.copy(), log_temperature)
        return replay.init(self, networks, rng, columns)

    def acting(self, state: State) -> Acting:
        return replay.acting(state, state.networks.actor.parameters.unpack())

    def update(self, state: State, rollout: Transitions, progress: Array) -> tuple[State, Metrics]:
        noise_size = 2 * self.architecture.actions.continuous_size  # For a' and for a.
        return replay.update(
            self, self.gradient_step, self.measure, noise_size, state, rollout, progress
        )

    def soft_action(self, actor: Parameters, inputs: Inputs, noise: Array) -> SoftAction:
        distribution, zeros = self.architecture.actor(actor, inputs), jnp.zeros(len(noise))
        continuous, log_probability = None, zeros
        if distribution.mean is not None:
            continuous, log_probability = squashed_sample(distribution, noise)
        choices = Distribution(None, None, distribution.logits)
        probabilities = [jax.nn.softmax(logits) for logits in choices.logits]
        allowed = ((logits > MASKED_LOGIT).sum(axis=-1) for logits in choices.logits)
        most_entropy = sum((jnp.log(jnp.maximum(count, 1)) for count in allowed), zeros)
        targets = (
            zeros + self.settings.continuous_entropy_target * noise.shape[1],
            self.settings.discrete_entropy_target * most_entropy,
        )
        return SoftAction(
            continuous,
            jnp.concat(probabilities or [zeros[:, None] + 1], axis=-1),
            jnp.stack([-log_probability, zeros + choices.entropy()], axis=-1),
            jnp.stack(targets, axis=-1),
        )

    def soft_value(
        self, critics: Parameters, inputs: Inputs, soft: SoftAction, temperature: Array
    ) -> Array:
        """Equation 3: V(s) = E[Q(s, a) - α log π(a | s)], from the lesser of the twins."""
        twins = q_values(self.architecture, critics, inputs, soft.continuous)
        first, second = ((q * soft.probabilities).sum(axis=-1) for q in twins)
        return jnp.minimum(first, second) + (temperature * soft.entropy).sum(axis=-1)

    def taken_values(self, critics: Parameters, batch: Batch) -> list[Array]:
        """Q₁ and Q₂ of the replayed actions."""
        size = self.architecture.actions.continuous_size
        chosen = [
            batch.action[:, column, None] == np.arange(count, dtype=np.float32)
            for column, count in enumerate(self.architecture.actions.branches, size)
        ]
        weights = jnp.concat(chosen, axis=-1) if chosen else 1.0
        twins = q_values(
            self.architecture, critics, batch.inputs, batch.action[:, :size] if size else None
        )
        return [(q * weights).sum(axis=-1) for q in twins]

    def target(self, networks: Networks, batch: Batch) -> Array:
        """Equation 6: y = r + γ V'(s')."""
        noise, _ = jnp.split(batch.noise, 2, axis=1)
        soft = self.soft_action(networks.actor.parameters.unpack(), batch.next_inputs, noise)
        critics, alpha = networks.target_critics.unpack(), temperature_of(networks)
        return batch.reward + batch.discount * self.soft_value(
            critics, batch.next_inputs, soft, alpha
        )

    def critic_loss(self, critics: Parameters, batch: Batch, target: Array) -> Array:
        """Equation 5: ½ E[(Q(s, a) - y)²], summed over the twins."""
        return sum(0.5 * jnp.mean((q - target) ** 2) for q in self.taken_values(critics, batch))

    def actor_loss(
        self, actor: Parameters, critics: Parameters, batch: Batch, temperature: Array
    ) -> tuple[Array, SoftAction]:
        """Equation 9: E[α log π(a | s) - Q(s, a)]."""
        soft = self.soft_action(actor, batch.inputs, jnp.split(batch.noise, 2, axis=1)[1])
        return -self.soft_value(critics, batch.inputs, soft, temperature).mean(), soft

    def gradient_step(
        self, networks: Networks, batch: Batch, number: Array, progress: Array
    ) -> Networks:
        """The inside of Algorithm 1's loop."""
        actor_rate, critic_rate = learning_rates(self.settings, progress)
        gradient = jax.grad(self.critic_loss)(
            networks.critics.parameters.unpack(), batch, self.target(networks, batch)
        )
        critics = replay.descend(self.settings, networks.critics, gradient, critic_rate)

        gradient, soft = jax.grad(self.actor_loss, has_aux=True)(
            networks.actor.parameters.unpack(),
            critics.parameters.unpack(),
            batch,
            temperature_of(networks),
        )
        actor = replay.descend(self.settings, networks.actor, gradient, actor_rate)

        # Equation 18, with log α for α: the gradient is the entropy in excess of its target.
        excess = (soft.entropy - soft.target_entropy).mean(axis=0)
        moved, optimizer_state = Optimizer(self.settings.optimizer).step(
            networks.log_temperature, {"value": excess}, actor_rate
        )
        limited = replace(moved, vector=jnp.clip(moved.vector, *LOG_TEMPERATURE_LIMITS))

        target_critics = networks.target_critics.towards(critics.parameters, self.settings.tau)
        return Networks(actor, critics, target_critics, Trainable(limited, optimizer_state))

    def measure(self, networks: Networks, batch: Batch) -> Metrics:
        critics, alpha = networks.critics.parameters.unpack(), temperature_of(networks)
        loss, soft = self.actor_loss(networks.actor.parameters.unpack(), critics, batch, alpha)
        actions = self.architecture.actions
        return {
            **twin_critics.measure(self.taken_values(critics, batch), self.target(networks, batch)),
            "policy_loss": loss,
            "entropy": soft.entropy.sum(axis=-1).mean(),
            **({"temperature": alpha[0]} if actions.continuous_size else {}),
            **({"discrete_temperature": alpha[1]} if actions.branches else {}),
        }


def temperature_of(networks: Networks) -> Array:
    return jnp.exp(networks.log_temperature.parameters.vector)
