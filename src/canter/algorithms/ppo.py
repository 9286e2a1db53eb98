"""Proximal policy optimisation (Schulman et al. 2017), with both of its objectives."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from canter.collect.rollouts import rollout_shape
from canter.collect.transitions import Transitions
from canter.config.on_policy import PPOSettings
from canter.learning import actor_critic as on_policy
from canter.learning import advantages as preparation
from canter.learning.actor_critic import Batch, Objective, State, ValueLoss
from canter.learning.algorithm import Algorithm, Metrics
from canter.learning.minibatches import draw_rows, draw_sequences
from canter.learning.optimization import scheduled, select
from canter.policy.arrays import Array, join
from canter.policy.distributions import Distribution

KL_COEFFICIENT_LIMITS = (1e-4, 1e4)


def probability_ratio(distribution: Distribution, batch: Batch, separately: bool = False) -> Array:
    """r = π(a | s) / π_old(a | s), as [B]. `separately` gives [action dimensions, B]."""
    if separately:
        new = distribution.log_probabilities(batch.sample)
        old = batch.distribution.log_probabilities(batch.sample)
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


def adapt_rate_factor(factor: Array, kl: Array, limit: float) -> Array:
    """Move the factor a part of the way to where an update's divergence would be `limit`.

    Clipping alone lets the divergence grow with the network, the actions and the epochs, so no one
    learning rate suits all tasks. The factor never passes 1.
    """
    change = jnp.clip((limit / jnp.maximum(kl, 1e-9)) ** 0.25, 0.7, 1.2)
    return jnp.clip(factor * change, 1e-3, 1.0)


def clipped_value_loss(clip_range: Array, value: Array, batch: Batch) -> Array:
    """The worse of the squared errors of V and of V kept within ε of V_old."""
    clipped = batch.value + jnp.clip(value - batch.value, -clip_range, clip_range)
    return jnp.maximum(
        (value - batch.value_target) ** 2, (clipped - batch.value_target) ** 2
    ).mean()


class PPO(Algorithm[PPOSettings]):
    warm_start_paths = on_policy.WARM_START_PATHS
    head = staticmethod(on_policy.head)
    acting = staticmethod(on_policy.acting)
    critic = on_policy.critic

    # POCA replaces these three.
    def first_state(self, rng: np.random.Generator, columns: int) -> State:
        return on_policy.init(self, rng, columns)

    def prepare(
        self, state: State, rollout: Transitions, progress: Array
    ) -> tuple[State, Batch, Metrics]:
        return preparation.prepare(self, state, rollout, progress)

    def loss(self, *arguments: Any) -> tuple[Array, Metrics]:
        return on_policy.loss(self, *arguments)

    def init(self, rng: np.random.Generator, columns: int) -> State:
        state = self.first_state(rng, columns)
        if self.settings.objective == "penalty":
            return state._replace(kl_coefficient=np.float32(self.settings.kl_coefficient))
        if self.settings.kl_limit is not None:
            return state._replace(rate_factor=np.float32(0.5))
        return state

    def update(self, state: State, rollout: Transitions, progress: Array) -> tuple[State, Metrics]:
        """Algorithm 1: several epochs of minibatch steps on one rollout."""
        settings = self.settings
        state, batch, metrics = self.prepare(state, rollout, progress)
        state, steps = self.optimize(state, batch, progress)
        last_epoch = {name: steps[name][-settings.minibatches :].mean() for name in steps}
        metrics |= last_epoch | on_policy.schedules(settings, progress)
        if self.extra_metrics:  # With their signs, the policy losses of minibatches nearly cancel.
            metrics["_policy_loss_size"] = jnp.abs(steps["policy_loss"]).mean()
            metrics["_value_loss_of_all_epochs"] = steps["value_loss"].mean()
        if state.rate_factor is not None and settings.kl_limit is not None:
            metrics["learning_rate"] *= state.rate_factor
            factor = adapt_rate_factor(state.rate_factor, metrics["kl"], settings.kl_limit)
            state = state._replace(rate_factor=factor)
        if settings.objective == "clip":
            return state, metrics | {"clip_range": self.clip_range(progress)}

        whole = batch.in_sequences(rollout.reward.shape[1], len(rollout.reward))
        distribution = self.architecture.actor(state.actor.parameters.unpack(), whole.inputs)
        kl = batch.distribution.kl_divergence(distribution).mean()
        coefficient = adapt_kl_coefficient(state.kl_coefficient, kl, settings.kl_target)
        metrics |= {"kl": kl, "kl_coefficient": coefficient}
        return state._replace(kl_coefficient=coefficient), metrics

    def optimize(self, state: State, batch: Batch, progress: Array) -> tuple[State, Metrics]:
        """Run all the epochs. Returns the new state, and the metrics of every gradient step."""
        settings = self.settings
        own_loss = partial(self.loss, *self.losses(state, progress), progress)
        loss = on_policy.with_cloning(self, state, progress, own_loss)
        critic_epochs = settings.critic_epochs or settings.epochs
        descend = partial(
            on_policy.descend, settings, progress=progress, rate_factor=state.rate_factor
        )
        length = settings.sequence_length
        always_both = settings.stop_kl is None and settings.epochs == critic_epochs

        def step(carry: Any, drawn: tuple[Array, Array | None]) -> tuple[Any, Metrics]:
            (networks, stopped), (epoch, rows) = carry, drawn
            minibatch = batch if rows is None else jax.tree.map(lambda array: array[rows], batch)
            minibatch = minibatch.in_sequences(settings.batch_size // length, length)
            gradients, metrics = on_policy.gradients(self, loss, networks, minibatch)
            if always_both:
                return (descend(networks, gradients), stopped), metrics

            if settings.stop_kl is not None:
                stopped |= metrics["kl"] > settings.stop_kl
            # A network that has finished its epochs is frozen, and left out of gradient clipping.
            moving = (epoch < settings.epochs) & ~stopped, epoch < critic_epochs
            masked = map(select, moving, gradients, jax.tree.map(jnp.zeros_like, gradients))
            moved = descend(networks, tuple(masked))
            return (tuple(map(select, moving, moved, networks)), stopped), metrics

        epochs = settings.most_epochs
        if settings.memory:
            shape = rollout_shape(settings.rollout_steps, settings.num_envs, self.dense)
            key, rows = draw_sequences(state.key, epochs, shape, length, settings.batch_size)
        else:
            key, rows = draw_rows(state.key, epochs, settings.rollout_size, settings.batch_size)
        ((actor, critic), _), metrics = jax.lax.scan(
            step,
            ((state.actor, state.critic), jnp.zeros((), bool)),
            (np.arange(epochs).repeat(settings.minibatches), rows),
        )
        actor = on_policy.above_std_floor(settings, state.actor, actor, progress)
        return state._replace(actor=actor, critic=critic, key=key), metrics

    def losses(self, state: State, progress: Array) -> tuple[Objective, ValueLoss]:
        settings = self.settings
        if settings.objective == "penalty":
            return partial(penalized_objective, state.kl_coefficient), on_policy.squared_error
        clip_range = self.clip_range(progress)
        objective = partial(clipped_objective, clip_range, separately=settings.clip_separately)
        if settings.clip_value:
            return objective, partial(clipped_value_loss, clip_range)
        return objective, on_policy.squared_error

    def clip_range(self, progress: Array) -> Array:
        first, last = self.settings.clip_range, self.settings.final_clip_range
        return scheduled(first, self.settings.clip_schedule, progress, last)

    def concern(self, metrics: Mapping[str, float]) -> str | None:
        if metrics.get("kl_coefficient", 0.0) >= (cap := KL_COEFFICIENT_LIMITS[1]):
            return (
                f"kl_coefficient has stayed at its cap of {cap:,.0f}: updates pass kl_target "
                "however hard they are penalised, and the penalty drowns out the reward. Raise "
                "kl_target, or lower learning_rate."
            )
        return None
