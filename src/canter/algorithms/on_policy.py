"""What PPO and A2C share: a Gaussian or categorical actor, a value critic, and GAE."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from canter.algorithms.algorithm import Algorithm, Metrics, Task, architecture_for, new_key
from canter.algorithms.normalization import Normalizer
from canter.algorithms.optimization import (
    Optimizer,
    Trainable,
    clip_gradients,
    map_in_pieces,
    mean_in_pieces,
    scheduled,
    select,
)
from canter.algorithms.returns import at_horizon, generalized_advantages, next_values_sparingly
from canter.collect.transitions import Acting, Transitions
from canter.config.settings import OnPolicySettings
from canter.policy.arrays import Array, Parameters
from canter.policy.blocks.dense import dense, init_dense, orthogonal
from canter.policy.distributions import Distribution
from canter.policy.observations import Inputs
from canter.policy.spaces import Leaves

Settings = TypeVar("Settings", bound=OnPolicySettings)

LARGEST_WEIGHT = 2.0  # Of a sample from an older policy. One rare action must not rule an update.


class State(NamedTuple):
    actor: Trainable
    critic: Trainable  # Only its last layer, where the trunk is shared.
    normalizer: Normalizer
    key: Array
    kl_coefficient: Array | None = None  # β, for PPO's penalty objective.


class Batch(NamedTuple):
    """Transitions ready to learn from. Every array is [N, ...]."""

    inputs: Inputs
    sample: Array
    distribution: Distribution  # π_old, the policy before the update.
    log_probability: Array
    advantage: Array
    value_target: Array
    value: Array = None  # The critic's estimate before the update.


# From the current policy's distribution for a batch to the objective to maximise, and its metrics.
Objective = Callable[[Distribution, Batch], tuple[Array, Metrics]]


def caught_up(batch: Batch, latest: Distribution) -> Batch:
    """For samples from an older policy μ: keep close to the latest one, and weigh each advantage
    by π_latest(a | s) / μ(a | s). This is the decoupled objective of Hilton et al. 2022."""
    log_probability = latest.log_probability(batch.sample)
    weight = jnp.exp(jnp.minimum(log_probability - batch.log_probability, math.log(LARGEST_WEIGHT)))
    return batch._replace(
        distribution=latest, log_probability=log_probability, advantage=weight * batch.advantage
    )


class OnPolicy(Algorithm[Settings]):
    worth_keeping = ("critic.parameters", "normalizer.returns")

    @classmethod
    def create(cls, settings: Settings, task: Task) -> Self:
        head = "state_std" if settings.state_dependent_std else "free_std"
        return cls(settings, architecture_for(settings, task, head), dense=task.behavior.dense)

    @property
    def optimizer(self) -> Optimizer:
        return Optimizer(self.settings.optimizer, adam_epsilon=1e-5)

    def init(self, rng: np.random.Generator, columns: int) -> State:
        settings, architecture = self.settings, self.architecture
        hidden = orthogonal(math.sqrt(2), biased=True)
        # The head starts at zero, so the first policy ignores its observations: see `prepare`.
        actor = architecture.init_trunk(rng, "trunk", hidden)
        actor |= architecture.init_head(rng, orthogonal(0.0), settings.initial_std)
        critic = {} if settings.shared_trunk else architecture.init_trunk(rng, "trunk", hidden)
        critic |= init_dense(rng, "value", architecture.feature_size(), 1, orthogonal(1.0))
        agents = self.places_for_agents(columns)
        normalizer = Normalizer.empty(architecture.observations, settings, agents)
        optimizer = self.optimizer
        return State(optimizer.init(actor), optimizer.init(critic), normalizer, new_key(rng))

    def with_policy(self, state: State, weights: Parameters) -> State:
        actor = state.actor._replace(parameters=state.actor.parameters.like(weights))
        return state._replace(actor=actor, normalizer=state.normalizer.with_weights(weights))

    def acting(self, state: State) -> Acting:
        return Acting(state.actor.parameters.unpack() | state.normalizer.weights(), False)

    def predict(
        self, actor: Parameters, critic: Parameters, inputs: Inputs
    ) -> tuple[Distribution, Array]:
        """π(· | s) and V(s)."""
        features = self.architecture.trunk(actor, "trunk", inputs)
        distribution = self.architecture.distribution(actor, features, inputs.mask)
        if not self.settings.shared_trunk:
            features = self.architecture.trunk(critic, "trunk", inputs)
        return distribution, dense(critic, "value", features)[:, 0]

    def prepare(self, state: State, rollout: Transitions) -> tuple[State, Batch, Metrics]:
        """Work out the advantages and value targets, and count the rollout into the statistics."""
        settings, reader = self.settings, self.architecture.observations
        normalizer, rollout = state.normalizer.add(reader, settings, rollout)
        # The update must see observations as the policy did when it acted, or the first ratio
        # would not be 1. The first policy ignored them, so its own rollout can seed the statistics.
        statistics = state.normalizer.weights()
        if statistics:
            is_first = next(iter(state.normalizer.observations.values())).count == 0
            statistics = select(is_first, normalizer.weights(), statistics)

        size = rollout.reward.size
        flat = jax.tree.map(lambda array: array.reshape(size, *array.shape[2:]), rollout)
        inputs = self.architecture.read(statistics, flat.observation)
        actor, critic = state.actor.parameters.unpack(), state.critic.parameters.unpack()

        predict = partial(self.predict, actor, critic)

        def value_of(observation: Leaves) -> Array:
            return predict(self.architecture.read(statistics, observation))[1]

        if reader.images or self.architecture.encoder:
            latest, value = map_in_pieces(predict, inputs)
            next_value = next_values_sparingly(value_of, rollout, value)
        else:
            (latest, value), next_value = predict(inputs), value_of(flat.next_observation)
        interrupted = rollout.interrupted
        if settings.time_horizon:
            interrupted |= at_horizon(rollout.terminated | interrupted, settings.time_horizon)
        advantage = generalized_advantages(
            rollout.reward / normalizer.reward_scale(),
            value.reshape(rollout.reward.shape),
            next_value.reshape(rollout.reward.shape),
            rollout.terminated,
            interrupted,
            settings.gamma,
            settings.gae_lambda,
        ).reshape(-1)
        target = value + advantage
        metrics = {
            "value": value.mean() * normalizer.reward_scale(),
            "explained_variance": 1 - advantage.var() / (target.var() + 1e-12),
        }
        if settings.normalize_advantages and len(advantage) > 1:
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        log_probability = flat.distribution.log_probability(flat.sample)
        batch = Batch(
            inputs, flat.sample, flat.distribution, log_probability, advantage, target, value
        )
        batch = caught_up(batch, latest) if settings.overlap else batch
        return state._replace(normalizer=normalizer), batch, metrics

    def loss(
        self,
        actor: Parameters,
        critic: Parameters,
        batch: Batch,
        objective: Objective,
        progress: Array,
    ) -> tuple[Array, Metrics]:
        """-(L - c₁ (V - V_target)² + c₂ S): equation 9 of Schulman et al. 2017, to minimise."""
        settings = self.settings
        distribution, value = self.predict(actor, critic, batch.inputs)
        gain, metrics = objective(distribution, batch)
        value_loss = self.value_loss(value, batch, progress)
        entropy = distribution.entropy(settings.average_entropy).mean()
        entropy_weight = self.entropy_weight(progress)
        loss = -gain + settings.value_weight * value_loss - entropy_weight * entropy
        return loss, metrics | {"policy_loss": -gain, "value_loss": value_loss, "entropy": entropy}

    def entropy_weight(self, progress: Array) -> Array:
        own = self.settings
        return scheduled(
            own.entropy_weight, own.entropy_schedule, progress, own.final_entropy_weight
        )

    def schedules(self, progress: Array) -> Metrics:
        """Where the settings that can follow one stand."""
        rate, _ = self.learning_rates(progress)
        return {"learning_rate": rate, "entropy_weight": self.entropy_weight(progress)}

    def value_loss(self, value: Array, batch: Batch, progress: Array) -> Array:
        return jnp.mean((value - batch.value_target) ** 2)

    def gradients(
        self,
        actor: Trainable,
        critic: Trainable,
        batch: Batch,
        objective: Objective,
        progress: Array,
    ) -> tuple[tuple[Parameters, Parameters], Metrics]:
        both = actor.parameters.unpack(), critic.parameters.unpack()

        def of(batch: Batch) -> tuple[tuple[Parameters, Parameters], Metrics]:
            return jax.grad(self.loss, (0, 1), has_aux=True)(*both, batch, objective, progress)

        # The layers of a whole batch of large images would not fit in a CPU's cache.
        is_large = any(min(image.sides) >= 32 for image in self.architecture.observations.images)
        return mean_in_pieces(of, batch) if is_large else of(batch)

    def descend(
        self,
        actor: Trainable,
        critic: Trainable,
        gradients: tuple[Parameters, Parameters],
        progress: Array,
    ) -> tuple[Trainable, Trainable]:
        for_actor, for_critic = clip_gradients(self.settings.max_gradient_norm, *gradients)
        actor_rate, critic_rate = self.learning_rates(progress)
        step = self.optimizer.step
        return step(actor, for_actor, actor_rate), step(critic, for_critic, critic_rate)
