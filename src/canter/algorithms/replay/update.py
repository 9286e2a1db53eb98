"""The update of an algorithm with a replay buffer: the warm-up, and bursts of gradient steps."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.algorithms.algorithm import Algorithm, Metrics, new_key
from canter.algorithms.normalization import Normalizer
from canter.algorithms.optimization import (
    Optimizer,
    Trainable,
    clipping_factor,
    learning_rates,
    scheduled,
)
from canter.algorithms.replay.buffer import Replay
from canter.algorithms.replay.priorities import Priorities, importance_weights
from canter.algorithms.returns import RealValue
from canter.collect.transitions import Acting, Transitions
from canter.config.algorithms import OffPolicySettings
from canter.policy.arrays import Array, Parameters, take
from canter.policy.observations import Inputs

OffPolicy = Algorithm[Any]  # An algorithm whose settings derive from OffPolicySettings.

# Batches and noise are drawn for several gradient steps at once, up to this many bytes.
_BURST_BYTES = 2**22


class State(NamedTuple):
    networks: Any  # All that a gradient step changes. Each algorithm's type has `with_policy`.
    replay: Replay
    normalizer: Normalizer
    real_value: RealValue
    is_untrained: Array  # False after a warm start, whose policy then acts during the warm-up.
    warmup_left: Array
    update_remainder: Array  # The fraction of a gradient step that earlier rollouts left over.
    updates: Array  # Gradient steps so far.
    key: Array

    def with_policy(self, weights: Parameters) -> "State":
        return self._replace(
            networks=self.networks.with_policy(weights),
            normalizer=self.normalizer.with_weights(weights),
            is_untrained=np.False_,
        )

    def resumed(self, fresh: "State", same_episodes: bool) -> "State":
        if same_episodes:
            return self._replace(replay=self.replay.moved_into(fresh.replay))
        return self._replace(
            replay=self.replay.cut_off().moved_into(fresh.replay),
            normalizer=self.normalizer.with_new_episodes(fresh.normalizer),
            real_value=self.real_value._replace(weight=np.zeros_like(fresh.real_value.weight)),
        )


class Batch(NamedTuple):
    """Replayed transitions, ready to learn from. Every array is [batch_size, ...]."""

    inputs: Inputs
    action: Array  # The sample, within its bounds.
    reward: Array
    next_inputs: Inputs
    discount: Array  # γⁿ, or 0 after termination.
    noise: Array  # Standard normal, for the algorithm's own use.
    row: Array | None = None  # With priorities: each transition's place in the buffer,
    weight: Array | None = None  # and its importance weight.

    def mean(self, losses: Array) -> Array:
        """The mean of a critic's losses, which undoes the bias of any priorities."""
        return (losses if self.weight is None else self.weight * losses).mean()


# Takes the networks, a batch, the step's number in the run (from 1) and the run's progress. Returns
# the new networks, and how far each Q was from its target.
GradientStep = Callable[[Any, Batch, Array, Array], tuple[Any, Array]]
# Returns the losses and "q_value". It runs once an update, since at every step it would be slow.
Measure = Callable[[Any, Batch], Metrics]


def init(algorithm: OffPolicy, networks: Any, rng: np.random.Generator, columns: int) -> State:
    settings, agents = algorithm.settings, algorithm.places_for_agents(columns)
    return State(
        networks,
        empty_replay(algorithm, columns),
        Normalizer.empty(algorithm.architecture.observations, settings, agents),
        RealValue.empty(agents),
        is_untrained=np.True_,
        warmup_left=np.int32(min(settings.warmup_steps, 2**31 - 1)),
        update_remainder=np.float32(0),
        updates=np.int32(0),
        key=new_key(rng),
    )


def trainable(algorithm: OffPolicy, parameters: Parameters) -> Trainable:
    optimizer = Optimizer(algorithm.settings.optimizer)
    return optimizer.init(parameters, algorithm.architecture.instruction_set)


def empty_replay(algorithm: OffPolicy, columns: int, zeros: Any = np.zeros) -> Replay:
    size, frames = algorithm.settings.rollout_size, algorithm.environment_frames
    capacity = math.ceil(algorithm.settings.buffer_size / size) * size
    replay = Replay.empty(algorithm.architecture, capacity, size, columns, frames, zeros)
    if algorithm.settings.prioritized_replay:
        return replace(replay, priorities=Priorities(zeros((capacity,), np.float32), np.float32(1)))
    return replay


def acting(state: State, parameters: Parameters) -> Acting:
    """Join the policy's `parameters` with the observation statistics, for a collector."""
    # Until the first rollout has seeded the statistics, the policy's inputs would be badly scaled.
    is_early = (state.warmup_left > 0) | (state.replay.size == 0)
    return Acting(parameters | state.normalizer.weights(), state.is_untrained & is_early)


def descend(
    settings: OffPolicySettings, network: Trainable, gradient: Parameters, learning_rate: Array
) -> Trainable:
    limit, instruction_set = settings.max_gradient_norm, network.parameters.instruction_set
    factor = clipping_factor(limit, instruction_set, gradient)
    return Optimizer(settings.optimizer).step(network, gradient, learning_rate, factor)


def update(
    algorithm: OffPolicy,
    gradient_step: GradientStep,
    measure: Measure,
    noise_size: int,
    state: State,
    rollout: Transitions,
    progress: Array,
) -> tuple[State, Metrics]:
    """Store the rollout, and take `updates_per_step` gradient steps for each of its steps."""
    settings = algorithm.settings
    normalizer, rollout = state.normalizer.add(
        algorithm.architecture.observations, settings, rollout
    )
    warmup = jnp.minimum(state.warmup_left, settings.rollout_size)
    due = state.update_remainder + (settings.rollout_size - warmup) * settings.updates_per_step
    count = jnp.floor(due + 1e-3).astype(jnp.int32)  # 0.1 × 10 falls short of 1 in float32.
    real_value = state.real_value.add(rollout, settings.gamma)
    # Q looks beyond a time limit, so it can be many times the return of any short episode.
    beyond_limit = jnp.where(rollout.truncated.any(), real_value.mean(), 0.0)
    state = state._replace(
        replay=state.replay.add(rollout),
        normalizer=normalizer.with_room_for(beyond_limit),
        real_value=real_value,
        warmup_left=state.warmup_left - warmup,
        update_remainder=due - count,
    )
    state, batch = _take_steps(
        algorithm, gradient_step, noise_size, state, rollout, count, progress
    )
    metrics = measure(state.networks, batch)
    metrics["q_value"] *= state.normalizer.reward_scale()
    metrics["real_value"] = state.real_value.mean()
    metrics["updates"] = state.updates.astype(jnp.float32)
    metrics["replay_size"] = state.replay.size.astype(jnp.float32)
    metrics["learning_rate"] = learning_rates(settings, progress)[0]
    return state, metrics


def _take_steps(
    algorithm: OffPolicy,
    gradient_step: GradientStep,
    noise_size: int,
    state: State,
    rollout: Transitions,
    count: Array,
    progress: Array,
) -> tuple[State, Batch]:
    """Take `count` gradient steps, in bursts. Also returns one of the batches, to measure."""
    settings, last = algorithm.settings, state.updates + count
    burst_size = _burst_size(algorithm, rollout)
    # Traced once, though it is needed twice: first for the shapes of what it returns.
    draw = jax.jit(draw_batches, static_argnums=(3, 4), inline=True)

    def with_priorities(priorities: Priorities | None) -> State:
        return state._replace(replay=replace(state.replay, priorities=priorities))

    def burst(carry: Any) -> Any:
        networks, priorities, done, key, _, _ = carry
        current = with_priorities(priorities)
        key, batches = draw(algorithm, current, key, burst_size, noise_size, progress)

        def step(index: Array, carry: Any) -> Any:
            networks, error = gradient_step(
                carry[0], take(batches, index), done + index + 1, progress
            )
            return networks, priorities and carry[1].at[index].set(error)

        steps = jnp.minimum(last - done, burst_size)
        blank = priorities and jnp.zeros_like(batches.reward)
        networks, errors = jax.lax.fori_loop(0, steps, step, (networks, blank))
        if priorities:
            used = jnp.arange(burst_size)[:, None] < steps
            priorities = priorities.with_errors(
                batches.row, errors, used, settings.priority_exponent
            )
        return networks, priorities, done + steps, key, batches, done + steps < last

    # At least one burst runs, even with no steps, so there is always a batch to measure.
    _, shapes = draw.eval_shape(algorithm, state, state.key, burst_size, noise_size, progress)
    zeros = jax.tree.map(jnp.zeros_like, shapes)
    start = state.networks, state.replay.priorities, state.updates, state.key, zeros, True
    networks, priorities, updates, key, batches, _ = jax.lax.while_loop(
        lambda carry: carry[-1], burst, start
    )
    state = with_priorities(priorities)._replace(networks=networks, updates=updates, key=key)
    return state, take(batches, 0)


def draw_batches(
    algorithm: OffPolicy,
    state: State,
    key: Array,
    count: int,
    noise_size: int,
    progress: Array = 0.0,
) -> tuple[Array, Batch]:
    """The next key, and `count` batches as [count, batch_size, ...]."""
    settings, architecture = algorithm.settings, algorithm.architecture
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
        noise=jax.random.normal(noise_key, (size, noise_size)),
    )
    shape = (count, settings.batch_size)
    batches = jax.tree.map(lambda array: array.reshape(*shape, *array.shape[1:]), batch)
    if priorities := state.replay.priorities:
        rows = drawn.row.reshape(shape)
        exponent = scheduled(settings.importance_exponent, "linear", progress, 1.0)
        batches = batches._replace(
            row=rows, weight=importance_weights(priorities.by_row[rows], exponent)
        )
    return key, batches


def _burst_size(algorithm: OffPolicy, rollout: Transitions) -> int:
    size = algorithm.settings.rollout_size
    row_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(rollout)) / size
    return max(1, min(size, 64, int(_BURST_BYTES / row_bytes / algorithm.settings.batch_size)))
