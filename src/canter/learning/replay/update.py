"""The update of an algorithm with a replay buffer: the warm-up, and bursts of gradient steps."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.collect.transitions import Acting, Transitions
from canter.config.off_policy import OffPolicySettings
from canter.learning.algorithm import Algorithm, new_key
from canter.learning.auxiliary.base import RewardInputs
from canter.learning.auxiliary.examples import Examples
from canter.learning.normalization import Normalizer
from canter.learning.optimization import (
    Metrics,
    Optimizer,
    Trainable,
    learning_rates,
)
from canter.learning.replay.batches import (
    Batch,
    batch_at,
    draw_batches,
    draw_steps,
    reward_inputs,
    with_actor_loss,
)
from canter.learning.replay.buffer import Replay
from canter.learning.replay.priorities import Priorities
from canter.learning.returns import RealValue
from canter.policy.arrays import Array, Parameters

OffPolicy = Algorithm[Any]  # An algorithm whose settings derive from OffPolicySettings.

# Batches and noise are drawn for several gradient steps at once, up to this many bytes.
_BURST_BYTES = 2**22
_STEPS_FOR_AN_AUXILIARY_STEP = 32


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
    critic_states: Array = None  # With memory: see recurrence.py.
    auxiliary: dict[str, Any] | None = None  # By the name of the objective.
    demonstrations: dict[str, Examples] | None = None

    def with_policy(self, weights: Parameters) -> "State":
        return self._replace(
            networks=self.networks.with_policy(weights),
            normalizer=self.normalizer.with_weights(weights),
            is_untrained=np.False_,
        )

    def with_critic(self, weights: Parameters) -> "State":
        networks = self.networks
        if not hasattr(networks, "critics"):
            return self
        critics = networks.critics.taking(weights)
        networks = networks._replace(critics=critics, target_critics=critics.parameters.copy())
        return self._replace(networks=networks)

    def resumed(self, fresh: "State", same_episodes: bool) -> "State":
        if same_episodes:
            return self._replace(replay=self.replay.moved_into(fresh.replay))
        return self._replace(
            replay=self.replay.cut_off().moved_into(fresh.replay),
            normalizer=self.normalizer.with_new_episodes(fresh.normalizer),
            real_value=self.real_value._replace(weight=np.zeros_like(fresh.real_value.weight)),
            critic_states=jax.tree.map(np.zeros_like, fresh.critic_states),
        )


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
        warmup_left=np.int32(min(settings.warmup_steps * settings.rows_per_step, 2**31 - 1)),
        update_remainder=np.float32(0),
        updates=np.int32(0),
        key=new_key(rng),
        critic_states=algorithm.recurrence.empty_table(_critics(networks), agents),
        auxiliary=algorithm.objectives.init(rng),
        demonstrations=algorithm.objectives.blank_examples(),
    )


def _critics(networks: Any) -> Parameters:
    """DQN has none."""
    return networks.critics.parameters.unpack() if hasattr(networks, "critics") else {}


def trainable(algorithm: OffPolicy, parameters: Parameters) -> Trainable:
    optimizer = Optimizer(algorithm.settings.optimizer)
    return optimizer.init(parameters, algorithm.architecture.instruction_set)


def empty_replay(algorithm: OffPolicy, columns: int, zeros: Any = np.zeros) -> Replay:
    size, frames = algorithm.settings.rollout_size, algorithm.environment_frames
    capacity = math.ceil(algorithm.settings.buffer_size / size) * size
    architecture = algorithm.architecture
    recurrent_size = architecture.recurrent_size
    if architecture.memory and architecture.critic_kind != "actor":  # Its state is stored too.
        recurrent_size += architecture.memory_size
    replay = Replay.empty(architecture, capacity, size, columns, frames, zeros, recurrent_size)
    extras = {name: zeros((capacity, *shape), np.float32) for name, shape in algorithm.extras}
    replay = replace(replay, transitions=replay.transitions._replace(extras=extras or None))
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
    optimizer = Optimizer(settings.optimizer)
    return optimizer.step(network, gradient, learning_rate, settings.max_gradient_norm)


def store(algorithm: OffPolicy, state: State, rollout: Transitions) -> State:
    """Add the rollout to replay, and to the running statistics."""
    settings, reader = algorithm.settings, algorithm.architecture.observations
    normalizer, rollout = state.normalizer.add(reader, settings, rollout)
    table, rollout, _ = algorithm.recurrence.with_critic_states(
        normalizer.weights(), _critics(state.networks), state.critic_states, rollout
    )
    real_value = state.real_value.add(rollout, settings.discount)
    # Q looks beyond a time limit, so it can be many times the return of any short episode.
    beyond_limit = jnp.where(rollout.truncated.any(), real_value.mean(), 0.0)
    return state._replace(
        replay=state.replay.add(rollout),
        normalizer=normalizer.with_room_for(beyond_limit),
        real_value=real_value,
        critic_states=table,
    )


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
    settings, state = algorithm.settings, store(algorithm, state, rollout)
    warmup = jnp.minimum(state.warmup_left, settings.rollout_size)
    steps = (settings.rollout_size - warmup) / settings.rows_per_step
    due = state.update_remainder + steps * settings.updates_per_step
    count = jnp.floor(due + 1e-3).astype(jnp.int32)  # 0.1 × 10 falls short of 1 in float32.
    state = state._replace(warmup_left=state.warmup_left - warmup, update_remainder=due - count)
    state, of_objectives = _train_objectives(algorithm, state, progress)
    state, batch = _take_steps(
        algorithm, gradient_step, noise_size, state, rollout, count, progress
    )
    metrics = measure(state.networks, with_actor_loss(algorithm, state, batch, progress))
    metrics |= of_objectives
    metrics["q_value"] *= state.normalizer.reward_scale()
    metrics["real_value"] = state.real_value.mean()
    metrics["updates"] = state.updates.astype(jnp.float32)
    metrics["replay_size"] = state.replay.size.astype(jnp.float32)
    metrics["learning_rate"] = learning_rates(settings, progress)[0]
    return state, metrics


def _train_objectives(algorithm: OffPolicy, state: State, progress: Array) -> tuple[State, Metrics]:
    if not state.auxiliary:
        return state, {}
    settings, (key, own_key) = algorithm.settings, jax.random.split(state.key)

    def draw(key: Array) -> RewardInputs:
        return reward_inputs(draw_steps(algorithm, state, key, min(settings.batch_size, 128)))

    count = math.ceil(settings.rollout_size / _STEPS_FOR_AN_AUXILIARY_STEP)
    context = algorithm.context(state, progress)
    moved, metrics = algorithm.objectives.update(context, own_key, count, draw)
    return state._replace(key=key, auxiliary=moved), metrics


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
            batch = with_actor_loss(algorithm, state, batch_at(batches, index), progress)
            networks, error = gradient_step(carry[0], batch, done + index + 1, progress)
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
    return state, batch_at(batches, 0)


def _burst_size(algorithm: OffPolicy, rollout: Transitions) -> int:
    size = algorithm.settings.rollout_size
    row_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(rollout)) / size
    row_bytes *= 3 if algorithm.architecture.memory else 1  # For the windows around the batch.
    return max(1, min(size, 64, int(_BURST_BYTES / row_bytes / algorithm.settings.batch_size)))
