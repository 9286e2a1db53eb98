"""Proximal policy optimisation (Schulman et al. 2017), with both of its objectives."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from canter.algorithms.algorithm import Metrics
from canter.algorithms.minibatches import permutations
from canter.algorithms.on_policy import Batch, Objective, OnPolicy, State
from canter.algorithms.optimization import scheduled, select
from canter.collect.transitions import Transitions
from canter.config.settings import PPOSettings
from canter.policy.arrays import Array, join
from canter.policy.distributions import Distribution

KL_COEFFICIENT_LIMITS = (1e-4, 1e4)


def probability_ratio(distribution: Distribution, batch: Batch, separately: bool = False) -> Array:
    """r = π(a | s) / π_old(a | s): [B], or `separately` for each part of a, [parts, B]."""
    if separately:
        new, old = (
            each.log_probabilities(batch.sample) for each in (distribution, batch.distribution)
        )
        log_ratio = (join(new) - join(old)).T
    else:
        log_ratio = distribution.log_probability(batch.sample) - batch.log_probability
    return jnp.exp(jnp.minimum(log_ratio, 20.0))  # Capped far out, to keep float32 finite.


def clipped_objective(
    clip_range: Array, distribution: Distribution, batch: Batch, separately: bool = False
) -> tuple[Array, Metrics]:
    """Equation 7: E[min(r A, clip(r, 1 - ε, 1 + ε) A)]."""
    ratio = probability_ratio(distribution, batch, separately)
    clipped = jnp.clip(ratio, 1 - clip_range, 1 + clip_range)
    objective = jnp.minimum(ratio * batch.advantage, clipped * batch.advantage).mean()
    kl = batch.distribution.kl_divergence(distribution).mean()
    return objective, {"kl": kl, "clip_fraction": jnp.mean(ratio != clipped)}


def penalized_objective(
    coefficient: Array, distribution: Distribution, batch: Batch
) -> tuple[Array, Metrics]:
    """Equation 8: E[r A - β KL(π_old ‖ π)]."""
    kl = batch.distribution.kl_divergence(distribution).mean()
    gain = jnp.mean(probability_ratio(distribution, batch) * batch.advantage)
    return gain - coefficient * kl, {"kl": kl}


def adapt_kl_coefficient(coefficient: Array, kl: Array, target: float) -> Array:
    """Section 4: halve β below target / 1.5, and double it above target × 1.5."""
    factor = jnp.where(kl < target / 1.5, 0.5, jnp.where(kl > target * 1.5, 2.0, 1.0))
    return jnp.clip(coefficient * factor, *KL_COEFFICIENT_LIMITS)


class PPO(OnPolicy[PPOSettings]):
    @property
    def minibatches(self) -> int:
        """In each epoch. A remainder is left out, and is a different one each time."""
        return self.settings.rollout_size // self.settings.batch_size

    @property
    def critic_epochs(self) -> int:
        return self.settings.critic_epochs or self.settings.epochs

    @property
    def gradient_steps(self) -> float:
        return max(self.settings.epochs, self.critic_epochs) * self.minibatches

    def init(self, rng: np.random.Generator, columns: int) -> State:
        state = super().init(rng, columns)
        if self.settings.objective == "penalty":
            return state._replace(kl_coefficient=np.float32(self.settings.kl_coefficient))
        return state

    def objective(self, state: State, progress: Array) -> Objective:
        settings = self.settings
        if settings.objective == "penalty":
            return partial(penalized_objective, state.kl_coefficient)
        return partial(
            clipped_objective, self.clip_range(progress), separately=settings.clip_separately
        )

    def clip_range(self, progress: Array) -> Array:
        own = self.settings
        return scheduled(own.clip_range, own.clip_schedule, progress, own.final_clip_range)

    def value_loss(self, value: Array, batch: Batch, progress: Array) -> Array:
        """With clip_value, the worse of the errors of V and of V kept within ε of V_old."""
        if not (self.settings.clip_value and self.settings.objective == "clip"):
            return super().value_loss(value, batch, progress)
        limit = self.clip_range(progress)
        clipped = batch.value + jnp.clip(value - batch.value, -limit, limit)
        return jnp.maximum(*((each - batch.value_target) ** 2 for each in (value, clipped))).mean()

    def update(self, state: State, rollout: Transitions, progress: Array) -> tuple[State, Metrics]:
        """Algorithm 1: several epochs of minibatch steps on one rollout."""
        state, batch, metrics = self.prepare(state, rollout)
        state, losses = self.optimize(state, batch, progress)
        metrics |= losses | self.schedules(progress)
        if self.settings.objective == "penalty":
            actor, critic = state.actor.parameters.unpack(), state.critic.parameters.unpack()
            distribution, _ = self.predict(actor, critic, batch.inputs)
            kl = batch.distribution.kl_divergence(distribution).mean()
            coefficient = adapt_kl_coefficient(state.kl_coefficient, kl, self.settings.kl_target)
            state = state._replace(kl_coefficient=coefficient)
            metrics |= {"kl": kl, "kl_coefficient": coefficient}
        else:
            metrics["clip_range"] = self.clip_range(progress)
        return state, metrics

    def optimize(self, state: State, batch: Batch, progress: Array) -> tuple[State, Metrics]:
        settings, objective = self.settings, self.objective(state, progress)
        epochs = max(settings.epochs, self.critic_epochs)
        always_both = settings.stop_kl is None and settings.epochs == self.critic_epochs

        def step(carry: Any, drawn: tuple[Array, Array | None]) -> tuple[Any, Metrics]:
            (actor, critic, stopped), (epoch, rows) = carry, drawn
            minibatch = batch if rows is None else jax.tree.map(lambda array: array[rows], batch)
            gradients, metrics = self.gradients(actor, critic, minibatch, objective, progress)
            if always_both:
                return (*self.descend(actor, critic, gradients, progress), stopped), metrics

            if settings.stop_kl is not None:
                stopped |= metrics["kl"] > settings.stop_kl
            # A network that has had its epochs stands still, and has no say in gradient clipping.
            moving = (epoch < settings.epochs) & ~stopped, epoch < self.critic_epochs
            masked = map(select, moving, gradients, jax.tree.map(jnp.zeros_like, gradients))
            moved = self.descend(actor, critic, tuple(masked), progress)
            return (*map(select, moving, moved, (actor, critic)), stopped), metrics

        key, rows = self.draw_minibatches(state.key, epochs)
        (actor, critic, _), metrics = jax.lax.scan(
            step,
            (state.actor, state.critic, jnp.zeros((), bool)),
            (np.arange(epochs).repeat(self.minibatches), rows),
        )
        return state._replace(actor=actor, critic=critic, key=key), self.summarize(metrics)

    def summarize(self, steps: Metrics) -> Metrics:
        """From the metrics of every gradient step to their means over the last epoch."""
        return {name: values[-self.minibatches :].mean() for name, values in steps.items()}

    def draw_minibatches(self, key: Array, epochs: int) -> tuple[Array, Array | None]:
        """The next key, and the rows of each step as [steps, batch_size]."""
        size, batch_size = self.settings.rollout_size, self.settings.batch_size
        if batch_size == size:
            return key, None  # Every step takes all rows, so a shuffle would only cost time.
        key, shuffle_key = jax.random.split(key)
        order = permutations(shuffle_key, epochs, size)
        return key, order[:, : self.minibatches * batch_size].reshape(-1, batch_size)
