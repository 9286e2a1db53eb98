"""What algorithms with a replay buffer share: warm-up, the count of updates, and twin critics."""

import math
from abc import abstractmethod
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from canter.algorithms.algorithm import Algorithm, Metrics, new_key
from canter.algorithms.normalization import Normalizer
from canter.algorithms.optimization import Optimizer, Trainable, clip_gradients
from canter.algorithms.replay.buffer import Replay
from canter.algorithms.returns import RealValue
from canter.collect.transitions import Acting, Transitions
from canter.config.settings import OffPolicySettings
from canter.errors import CanterError
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array, Parameters
from canter.policy.blocks.dense import dense, fan_in, init_dense
from canter.policy.observations import Inputs

Settings = TypeVar("Settings", bound=OffPolicySettings)

# Batches and noise are drawn for several gradient steps at once, up to this many bytes.
_BURST_BYTES = 2**22
_TWINS = ("q1", "q2")


class State(NamedTuple):
    networks: Any  # The algorithm's own: all that a gradient step changes.
    replay: Replay
    normalizer: Normalizer
    real_value: RealValue
    is_untrained: Array  # False for a run that starts from a policy: that plays the warm-up.
    warmup_left: Array
    owed: Array  # The fraction of a gradient step that earlier rollouts left over.
    updates: Array  # Gradient steps so far.
    key: Array


class Batch(NamedTuple):
    """Replayed transitions, ready to learn from. Every array is [batch_size, ...]."""

    inputs: Inputs
    action: Array  # The sample, within its bounds.
    reward: Array
    next_inputs: Inputs
    discount: Array  # γⁿ, or 0 after termination.
    noise: Array  # Standard normal, for the algorithm's own use.


def check_bounded(algo: str, architecture: Architecture) -> None:
    if not architecture.actions.bounded:
        raise CanterError(
            f"{algo} needs finite bounds on every action, and these are "
            f"{architecture.action_space}. Give the Box real bounds, or use ppo or a2c."
        )


class OffPolicy(Algorithm[Settings]):
    worth_keeping = (
        "networks.critics.parameters",
        "networks.target_critics",
        "networks.log_temperature.parameters",
        "normalizer.returns",
    )

    @abstractmethod
    def init_networks(self, rng: np.random.Generator) -> Any: ...

    @abstractmethod
    def policy_parameters(self, networks: Any) -> Parameters: ...

    @abstractmethod
    def gradient_step(self, networks: Any, batch: Batch, number: Array, progress: Array) -> Any:
        """`number` counts from 1 over the whole run."""

    @abstractmethod
    def measure(self, networks: Any, batch: Batch) -> Metrics:
        """The losses, and "q_value". Kept out of `gradient_step`, where they would cost time."""

    @property
    def optimizer(self) -> Optimizer:
        return Optimizer(self.settings.optimizer)

    @property
    def gradient_steps(self) -> float:
        return self.settings.rollout_size * self.settings.updates_per_step

    @property
    def noise_size(self) -> int:
        return self.architecture.actions.continuous_size

    def init_critics(self, rng: np.random.Generator, outputs: int = 1) -> Parameters:
        architecture = self.architecture
        action_size = architecture.actions.continuous_size
        critics: Parameters = {}
        for name in _TWINS:
            critics |= architecture.init_trunk(rng, name, fan_in, action_size)
            features = architecture.feature_size(action_size)
            critics |= init_dense(rng, f"{name}.value", features, outputs, fan_in)
        return critics

    def q_values(self, critics: Parameters, inputs: Inputs, action: Array | None) -> list[Array]:
        """Q₁(s, a) and Q₂(s, a), each [B, outputs]."""
        trunk = self.architecture.trunk
        return [dense(critics, f"{q}.value", trunk(critics, q, inputs, action)) for q in _TWINS]

    def measure_critics(self, twins: list[Array], target: Array) -> Metrics:
        """`twins` are Q₁ and Q₂ of the replayed actions, each [B]."""
        errors = (jnp.mean((q - target) ** 2) for q in twins)
        return {"q_value": twins[0].mean()} | {
            f"{name}_loss": error for name, error in zip(_TWINS, errors, strict=True)
        }

    def descend(self, network: Trainable, gradient: Parameters, learning_rate: Array) -> Trainable:
        (vector,) = clip_gradients(self.settings.max_gradient_norm, gradient)
        return self.optimizer.step(network, vector, learning_rate)

    def empty_replay(self, columns: int, zeros: Any = np.zeros) -> Replay:
        size, frames = self.settings.rollout_size, self.environment_frames
        capacity = math.ceil(self.settings.buffer_size / size) * size
        return Replay.empty(self.architecture, capacity, size, columns, frames, zeros)

    def init(self, rng: np.random.Generator, columns: int) -> State:
        settings, agents = self.settings, self.places_for_agents(columns)
        return State(
            self.init_networks(rng),
            self.empty_replay(columns),
            Normalizer.empty(self.architecture.observations, settings, agents),
            RealValue.empty(agents),
            is_untrained=np.True_,
            warmup_left=np.int32(min(settings.warmup_steps, 2**31 - 1)),
            owed=np.float32(0),
            updates=np.int32(0),
            key=new_key(rng),
        )

    def with_policy(self, state: State, weights: Parameters) -> State:
        networks = state.networks
        actor = networks.actor.parameters.like(weights)
        networks = networks._replace(actor=networks.actor._replace(parameters=actor))
        if hasattr(networks, "target_actor"):
            networks = networks._replace(target_actor=actor.like(weights))
        normalizer = state.normalizer.with_weights(weights)
        return state._replace(networks=networks, normalizer=normalizer, is_untrained=np.False_)

    def resumed(self, saved: State, fresh: State, same_episodes: bool) -> State:
        replay = saved.replay if same_episodes else saved.replay.cut_off()
        saved = saved._replace(replay=replay.moved_into(fresh.replay))
        if not same_episodes:
            weight = np.zeros_like(fresh.real_value.weight)
            saved = saved._replace(real_value=saved.real_value._replace(weight=weight))
        return super().resumed(saved, fresh, same_episodes)

    def acting(self, state: State) -> Acting:
        weights = self.policy_parameters(state.networks) | state.normalizer.weights()
        # Until the first rollout has seeded the statistics, the weights would read garbage.
        is_early = (state.warmup_left > 0) | (state.replay.size == 0)
        return Acting(weights, state.is_untrained & is_early)

    def update(self, state: State, rollout: Transitions, progress: Array) -> tuple[State, Metrics]:
        """Store the rollout, then take the gradient steps that it has paid for."""
        settings = self.settings
        normalizer, rollout = state.normalizer.add(
            self.architecture.observations, settings, rollout
        )
        warmup = jnp.minimum(state.warmup_left, settings.rollout_size)
        owed = state.owed + (settings.rollout_size - warmup) * settings.updates_per_step
        count = jnp.floor(owed + 1e-3).astype(jnp.int32)  # 0.1 × 10 falls short of 1 in float32.
        state = state._replace(
            replay=state.replay.add(rollout),
            normalizer=normalizer,
            real_value=state.real_value.add(rollout, settings.gamma),
            warmup_left=state.warmup_left - warmup,
            owed=owed - count,
        )
        last, burst_size = state.updates + count, self._burst_size(rollout)

        def burst(carry: Any) -> Any:
            networks, done, key, _, _ = carry
            key, batches = self.draw_batches(state, key, burst_size)

            def batch(index: Array) -> Batch:
                return jax.tree.map(lambda array: array[index], batches)

            def step(index: Array, networks: Any) -> Any:
                return self.gradient_step(networks, batch(index), done + index + 1, progress)

            steps = jnp.minimum(last - done, burst_size)
            networks = jax.lax.fori_loop(0, steps, step, networks)
            return networks, done + steps, key, batch(0), done + steps < last

        # There is always one burst, if only of no steps, so there is always a batch to measure.
        shapes = jax.eval_shape(lambda: self.draw_batches(state, state.key, 1)[1])
        blank = jax.tree.map(lambda array: jnp.zeros(array.shape[1:], array.dtype), shapes)
        networks, updates, key, batch, _ = jax.lax.while_loop(
            lambda carry: carry[-1], burst, (state.networks, state.updates, state.key, blank, True)
        )
        metrics = self.measure(networks, batch)
        metrics["q_value"] *= state.normalizer.reward_scale()
        metrics["real_value"] = state.real_value.mean()
        metrics["updates"] = updates.astype(jnp.float32)
        metrics["replay_size"] = state.replay.size.astype(jnp.float32)
        metrics["learning_rate"] = self.learning_rates(progress)[0]
        return state._replace(networks=networks, updates=updates, key=key), metrics

    def draw_batches(self, state: State, key: Array, count: int) -> tuple[Array, Batch]:
        """The next key, and `count` batches as [count, batch_size, ...]."""
        settings, architecture = self.settings, self.architecture
        key, rows_key, noise_key = jax.random.split(key, 3)
        size = count * settings.batch_size
        drawn = state.replay.sample(rows_key, size, settings.n_step, settings.gamma)
        statistics = state.normalizer.weights()
        is_choice = np.arange(drawn.sample.shape[1]) >= architecture.actions.continuous_size
        batch = Batch(
            inputs=architecture.read(statistics, drawn.observation),
            action=jnp.where(is_choice, drawn.sample, jnp.clip(drawn.sample, -1, 1)),
            reward=drawn.reward / state.normalizer.reward_scale(),
            next_inputs=architecture.read(statistics, drawn.next_observation),
            discount=drawn.discount,
            noise=jax.random.normal(noise_key, (size, self.noise_size)),
        )
        shape = (count, settings.batch_size)
        return key, jax.tree.map(lambda array: array.reshape(*shape, *array.shape[1:]), batch)

    def _burst_size(self, rollout: Transitions) -> int:
        size = self.settings.rollout_size
        row_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(rollout)) / size
        return max(1, min(size, 64, int(_BURST_BYTES / row_bytes / self.settings.batch_size)))
