"""Proximal policy optimisation (Schulman et al. 2017), with both of its objectives.

The numbers of equations are the paper's. The refinements that it lacks come last.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np

from canter.collect.transitions import Transitions
from canter.config.on_policy import PPOSettings
from canter.learning.actor_critic import ActorCritic, Networks, State, squared_error
from canter.learning.minibatches import Batch
from canter.learning.optimization import Metrics, scheduled, select
from canter.learning.preparation import prepare
from canter.policy.arrays import Array, Parameters, join
from canter.policy.distributions import Distribution

KL_COEFFICIENT_LIMITS = (1e-4, 1e4)


class Adapted(NamedTuple):
    """What PPO carries from one update to the next, besides its networks."""

    kl_coefficient: Array = None  # β, for the penalty objective.
    rate_factor: Array = None  # Multiplies the actor's learning rate, for kl_limit.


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


@final
class PPO(ActorCritic[PPOSettings]):
    def init(self, rng: np.random.Generator, columns: int) -> State:
        if self.settings.objective == "penalty":
            adapted = Adapted(kl_coefficient=np.float32(self.settings.kl_coefficient))
        else:
            has_limit = self.settings.kl_limit is not None
            adapted = Adapted(rate_factor=np.float32(0.5) if has_limit else None)
        return super().init(rng, columns)._replace(adapted=adapted)

    def loss(
        self, actor: Parameters, critic: Parameters, batch: Batch, beta: Array, progress: Array
    ) -> tuple[Array, Metrics]:
        """Equation 9, to minimise: -(L - c₁ (V - V_target)² + c₂ S)."""
        settings, epsilon = self.settings, self.clip_range(progress)
        distribution, values = self.critic.values(actor, critic, batch)
        is_clipped = settings.objective == "clip"
        error = (
            partial(clipped_error, epsilon) if is_clipped and settings.clip_value else squared_error
        )
        value_loss, of_critic = self.critic.loss(values, batch, error)
        if is_clipped:
            gain, metrics = clipped_objective(
                epsilon, distribution, batch, settings.clip_separately
            )
        else:
            gain, metrics = penalized_objective(beta, distribution, batch)
        entropy = distribution.entropy(settings.average_entropy).mean()
        c1, c2 = settings.value_weight, self.entropy_weight(progress)
        metrics |= of_critic | {"policy_loss": -gain, "entropy": entropy}
        return -gain + c1 * value_loss - c2 * entropy, metrics

    def update(self, state: State, rollout: Transitions, progress: Array) -> tuple[State, Metrics]:
        """Algorithm 1: estimate the advantages, and optimise the loss for several epochs."""
        state, batch, metrics = prepare(self, state, rollout, progress)
        state, steps = self.optimize(state, batch, progress)
        last_epoch = {name: steps[name][-self.settings.minibatches :].mean() for name in steps}
        metrics |= last_epoch | self.schedules(progress) | self._for_unity(steps)
        if self.settings.objective == "penalty":
            return self._with_next_kl_coefficient(state, batch, metrics)
        return self._within_kl_limit(state, metrics | {"clip_range": self.clip_range(progress)})

    def optimize(self, state: State, batch: Batch, progress: Array) -> tuple[State, Metrics]:
        """Run all the epochs. Returns the new state, and the metrics of every gradient step."""
        beta, rate_factor = state.adapted
        loss = partial(self.loss, beta=beta, progress=progress)
        descend = partial(self.descend, progress=progress, rate_factor=rate_factor)

        def step(carry: Any, drawn: tuple[Array, Array | None]) -> tuple[Any, Metrics]:
            (networks, stopped), (epoch, rows) = carry, drawn
            minibatch = self.recurrence.minibatch(batch, rows)
            gradients, metrics = self.gradients(loss, state, networks, minibatch, progress)
            stopped = self._stopped_by_kl(stopped, metrics["kl"])
            networks = self._within_epochs(descend, networks, gradients, epoch, stopped)
            return (networks, stopped), metrics

        epochs = self.settings.most_epochs
        key, rows = self.recurrence.draw(state.key, epochs)
        ((actor, critic), _), metrics = jax.lax.scan(
            step,
            ((state.actor, state.critic), jnp.zeros((), bool)),
            (np.arange(epochs).repeat(self.settings.minibatches), rows),
        )
        actor = self.above_std_floor(state.actor, actor, progress)
        return state._replace(actor=actor, critic=critic, key=key), metrics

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

    def _with_next_kl_coefficient(
        self, state: State, batch: Batch, metrics: Metrics
    ) -> tuple[State, Metrics]:
        inputs = self.recurrence.whole(batch, for_gradients=False).inputs
        distribution = self.architecture.actor(state.actor.parameters.unpack(), inputs)
        kl = batch.distribution.kl_divergence(distribution).mean()
        beta = adapt_kl_coefficient(state.adapted.kl_coefficient, kl, self.settings.kl_target)
        return state._replace(adapted=Adapted(beta)), metrics | {"kl": kl, "kl_coefficient": beta}

    def _within_kl_limit(self, state: State, metrics: Metrics) -> tuple[State, Metrics]:
        if (limit := self.settings.kl_limit) is None:
            return state, metrics
        factor = state.adapted.rate_factor
        adapted = Adapted(rate_factor=adapt_rate_factor(factor, metrics["kl"], limit))
        metrics = metrics | {"learning_rate": metrics["learning_rate"] * factor}
        return state._replace(adapted=adapted), metrics

    def _stopped_by_kl(self, stopped: Array, kl: Array) -> Array:
        """Whether stop_kl has ended the actor's part in this update."""
        return stopped if self.settings.stop_kl is None else stopped | (kl > self.settings.stop_kl)

    def _within_epochs(
        self, descend: Any, networks: Networks, gradients: Any, epoch: Array, stopped: Array
    ) -> Networks:
        """A network that has finished its epochs is frozen, and left out of gradient clipping."""
        epochs, critic_epochs = self.settings.epochs, self.settings.critic_epochs
        if self.settings.stop_kl is None and critic_epochs in (None, epochs):
            return descend(networks, gradients)
        moving = (epoch < epochs) & ~stopped, epoch < (critic_epochs or epochs)
        masked = map(select, moving, gradients, jax.tree.map(jnp.zeros_like, gradients))
        actor, critic = map(select, moving, descend(networks, tuple(masked)), networks)
        return actor, critic

    def _for_unity(self, steps: Metrics) -> Metrics:
        """With their signs, the policy losses of minibatches nearly cancel."""
        if not self.extra_metrics:
            return {}
        return {
            "_policy_loss_size": jnp.abs(steps["policy_loss"]).mean(),
            "_value_loss_of_all_epochs": steps["value_loss"].mean(),
        }


def adapt_rate_factor(factor: Array, kl: Array, limit: float) -> Array:
    """Move the factor a part of the way to where an update's divergence would be `limit`.

    Clipping alone lets the divergence grow with the network, the actions and the epochs, so no one
    learning rate suits all tasks. The factor never passes 1.
    """
    change = jnp.clip((limit / jnp.maximum(kl, 1e-9)) ** 0.25, 0.7, 1.2)
    return jnp.clip(factor * change, 1e-3, 1.0)


def clipped_error(clip_range: Array, value: Array, batch: Batch) -> Array:
    """The worse of the squared errors of V and of V kept within ε of V_old."""
    clipped = batch.value + jnp.clip(value - batch.value, -clip_range, clip_range)
    return jnp.maximum(
        (value - batch.value_target) ** 2, (clipped - batch.value_target) ** 2
    ).mean()
