"""The update of an algorithm with a replay buffer: the warm-up, and bursts of gradient steps."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.algorithms import recurrence
from canter.algorithms.algorithm import Algorithm, Metrics, new_key
from canter.algorithms.cloning import (
    Examples,
    Shown,
    blank_examples,
    cloning_losses,
    examples_in,
    faded_weight,
)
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
from canter.algorithms.replay.windows import draw_windows
from canter.algorithms.returns import RealValue
from canter.algorithms.rewards import signals
from canter.algorithms.rewards.base import Judged
from canter.algorithms.rewards.signals import Signals
from canter.collect.transitions import Acting, Transitions
from canter.config.algorithms import OffPolicySettings
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array, Parameters, join, take
from canter.policy.observations import Inputs, Sequences

OffPolicy = Algorithm[Any]  # An algorithm whose settings derive from OffPolicySettings.

# Batches and noise are drawn for several gradient steps at once, up to this many bytes.
_BURST_BYTES = 2**22
_STEPS_FOR_A_SIGNAL_STEP = 32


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
    signals: Signals | None = None
    demonstrations: dict[str, Examples] | None = None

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
            critic_states=jax.tree.map(np.zeros_like, fresh.critic_states),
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
    shown: tuple[Array, Shown] | None = None  # With cloning: its weight, and demonstrated steps.

    def cloning_loss(self, architecture: Architecture, actor: Parameters) -> Array:
        if self.shown is None:
            return 0.0
        weight, shown = self.shown
        return weight * cloning_losses(architecture, actor, shown).mean()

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
        warmup_left=np.int32(min(settings.warmup_steps * settings.rows_per_step, 2**31 - 1)),
        update_remainder=np.float32(0),
        updates=np.int32(0),
        key=new_key(rng),
        critic_states=recurrence.empty_table(algorithm, _critics(networks), columns),
        signals=signals.init(algorithm, rng),
        demonstrations=blank_examples(algorithm.guidance, algorithm.architecture),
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
    if architecture.memory and architecture.head != "greedy":  # The critics' state is stored too.
        recurrent_size += architecture.memory_size
    replay = Replay.empty(architecture, capacity, size, columns, frames, zeros, recurrent_size)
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


def store(algorithm: OffPolicy, state: State, rollout: Transitions) -> State:
    """Add the rollout to replay, and to the running statistics."""
    settings, reader = algorithm.settings, algorithm.architecture.observations
    normalizer, rollout = state.normalizer.add(reader, settings, rollout)
    if state.critic_states is not None:
        table, rollout, _ = recurrence.with_critic_states(
            algorithm, normalizer.weights(), _critics(state.networks), state.critic_states, rollout
        )
        state = state._replace(critic_states=table)
    real_value = state.real_value.add(rollout, settings.gamma)
    # Q looks beyond a time limit, so it can be many times the return of any short episode.
    beyond_limit = jnp.where(rollout.truncated.any(), real_value.mean(), 0.0)
    return state._replace(
        replay=state.replay.add(rollout),
        normalizer=normalizer.with_room_for(beyond_limit),
        real_value=real_value,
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
    of_signals: Metrics = {}
    if state.signals:
        state, of_signals = _train_signals(algorithm, state)
    state, batch = _take_steps(
        algorithm, gradient_step, noise_size, state, rollout, count, progress
    )
    metrics = measure(state.networks, batch) | of_signals
    metrics["q_value"] *= state.normalizer.reward_scale()
    metrics["real_value"] = state.real_value.mean()
    metrics["updates"] = state.updates.astype(jnp.float32)
    metrics["replay_size"] = state.replay.size.astype(jnp.float32)
    metrics["learning_rate"] = learning_rates(settings, progress)[0]
    return state, metrics


def _train_signals(algorithm: OffPolicy, state: State) -> tuple[State, Metrics]:
    settings, (key, own_key) = algorithm.settings, jax.random.split(state.key)

    def draw(key: Array) -> Judged:
        return _judged(_draw_steps(algorithm, state, key, min(settings.batch_size, 128)))

    count = math.ceil(settings.rollout_size / _STEPS_FOR_A_SIGNAL_STEP)
    return signals.learn(algorithm, state._replace(key=key), own_key, count, draw)


def _judged(batch: Batch) -> Judged:
    now, after = (inputs._replace(sequences=None) for inputs in (batch.inputs, batch.next_inputs))
    return Judged(now, batch.action, after, batch.discount == 0)


def _guided(algorithm: OffPolicy, state: State, progress: Array, batch: Batch, key: Array) -> Batch:
    """One batch, with the rewards that the signals give it now, and with steps to clone."""
    if state.signals:
        reward = signals.rewards(algorithm, state.signals, _judged(batch), batch.reward, progress)
        if algorithm.value_count > 1:  # Each has a value of its own, on a first axis.
            discount = signals.discounts(algorithm, batch.discount == 0)
            batch = batch._replace(reward=reward.T, discount=discount.T)
        else:
            batch = batch._replace(reward=reward.sum(axis=-1))
    if cloning := algorithm.guidance.cloning:
        examples, length = examples_in(state, cloning.source), algorithm.settings.sequence_length
        rows = jax.random.randint(key, (len(batch.action),), 0, len(examples.sample))
        shown = examples.batch(algorithm.architecture, state.normalizer.weights(), rows, length)
        batch = batch._replace(shown=(faded_weight(cloning, progress), shown))
    return batch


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
    shape = (count, settings.batch_size)
    if architecture.memory:
        batches = jax.vmap(partial(_draw_sequences, algorithm, state))(
            jax.random.split(rows_key, count)
        )
    else:
        batch = _draw_steps(algorithm, state, rows_key, math.prod(shape))
        batches = jax.tree.map(lambda array: array.reshape(*shape, *array.shape[1:]), batch)
    is_choice = np.arange(batches.action.shape[-1]) >= architecture.actions.continuous_size
    batches = batches._replace(
        action=jnp.where(is_choice, batches.action, jnp.clip(batches.action, -1, 1)),
        reward=batches.reward / state.normalizer.reward_scale(),
        noise=jax.random.normal(noise_key, (*shape, noise_size)),
    )
    if state.signals or algorithm.guidance.cloning:
        key, own_key = jax.random.split(key)
        drawn = batches, jax.random.split(own_key, count)
        batches = jax.lax.map(lambda own: _guided(algorithm, state, progress, *own), drawn)
    if priorities := state.replay.priorities:
        exponent = scheduled(settings.importance_exponent, "linear", progress, 1.0)
        weight = importance_weights(priorities.by_row[batches.row], exponent)
        return key, batches._replace(weight=weight)
    return key, batches._replace(row=None)


def _draw_steps(algorithm: OffPolicy, state: State, key: Array, count: int) -> Batch:
    settings, read = algorithm.settings, algorithm.architecture.read
    drawn = state.replay.sample(key, count, settings.n_step, settings.gamma)
    statistics = state.normalizer.weights()
    now, after = read(statistics, drawn.observation), read(statistics, drawn.next_observation)
    return Batch(now, drawn.sample, drawn.reward, after, drawn.discount, None, drawn.row)


def _draw_sequences(algorithm: OffPolicy, state: State, key: Array) -> Batch:
    """One batch of windows. With priorities, a window's first step stands for all of it."""
    settings, architecture, replay = algorithm.settings, algorithm.architecture, state.replay
    size, length, stored = settings.batch_size, settings.sequence_length, replay.transitions
    windows = draw_windows(replay, key, size // length, length, settings.n_step, settings.gamma)
    rows, read = windows.rows.reshape(-1), partial(architecture.read, state.normalizer.weights())
    steps = read(replay.observations(stored.observation, rows), stored.recurrent_state[rows])
    past, last = Sequences(steps, windows.restarts), windows.last.reshape(-1)
    # The networks work out their own cells' states for s', and need only the action before it.
    cells = jnp.zeros((size, architecture.memory_size))
    next_state = join([architecture.recurrent_state(cells, stored.sample[rows[last]]), cells])
    after = read(replay.observations(stored.next_observation, rows[last]), next_state)
    return Batch(
        take(steps, slice(-size, None))._replace(sequences=past),
        stored.sample[rows[-size:]],
        windows.reward.reshape(-1),
        after._replace(sequences=past._replace(previous=last)),
        windows.discount.reshape(-1),
        None,
        jnp.tile(windows.rows[-length], length),
    )


def _burst_size(algorithm: OffPolicy, rollout: Transitions) -> int:
    size = algorithm.settings.rollout_size
    row_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(rollout)) / size
    row_bytes *= 3 if algorithm.architecture.memory else 1  # For the windows around the batch.
    return max(1, min(size, 64, int(_BURST_BYTES / row_bytes / algorithm.settings.batch_size)))
