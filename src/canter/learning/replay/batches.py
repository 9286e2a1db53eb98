"""Draws batches from replay, with all that a gradient step needs."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.learning.algorithm import Algorithm
from canter.learning.auxiliary.base import RewardInputs
from canter.learning.optimization import scheduled
from canter.learning.replay.priorities import importance_weights
from canter.learning.replay.windows import draw_windows
from canter.policy.arrays import Array, Parameters, join, take
from canter.policy.observations import Inputs, Sequences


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
    extras: dict[str, Any] | None = None
    drawn: dict[str, Any] | None = None  # By the auxiliary objectives, for their losses.
    actor_loss: Callable[..., tuple[Array, Any]] | None = None  # Theirs, just before it is used.

    def auxiliary_loss(self, actor: Parameters) -> Array:
        """To add to the actor's own."""
        return self.actor_loss(actor, self.inputs, self.drawn)[0] if self.actor_loss else 0.0

    def mean(self, losses: Array) -> Array:
        """The mean of a critic's losses, which undoes the bias of any priorities."""
        return (losses if self.weight is None else self.weight * losses).mean()


def draw_batches(
    algorithm: Algorithm,
    state: Any,
    key: Array,
    count: int,
    noise_size: int,
    progress: Array = 0.0,
) -> tuple[Array, Batch]:
    """The next key, and `count` batches as [count, batch_size, ...], for `batch_at`."""
    settings, architecture = algorithm.settings, algorithm.architecture
    key, rows_key, noise_key = jax.random.split(key, 3)
    shape = (count, settings.batch_size)
    if architecture.memory:
        batches = jax.vmap(partial(_draw_sequences, algorithm, state))(
            jax.random.split(rows_key, count)
        )
    else:
        batch = draw_steps(algorithm, state, rows_key, math.prod(shape))
        batches = jax.tree.map(lambda array: array.reshape(*shape, *array.shape[1:]), batch)
    is_choice = np.arange(batches.action.shape[-1]) >= architecture.actions.continuous_size
    batches = batches._replace(
        next_inputs=_with_something_allowed(batches, architecture.actions.branches),
        action=jnp.where(is_choice, batches.action, jnp.clip(batches.action, -1, 1)),
        reward=batches.reward / state.normalizer.reward_scale(),
        # One row for each batch, since XLA uses vectors only along the last axis.
        noise=jax.random.normal(noise_key, (count, settings.batch_size * noise_size)),
    )
    if algorithm.objectives.members:
        key, own_key = jax.random.split(key)
        drawn = batches, jax.random.split(own_key, count)
        batches = jax.lax.map(lambda own: _with_objectives(algorithm, state, progress, *own), drawn)
    if priorities := state.replay.priorities:
        exponent = scheduled(settings.importance_exponent, "linear", progress, 1.0)
        weight = importance_weights(priorities.by_row[batches.row], exponent)
        return key, batches._replace(weight=weight)
    return key, batches._replace(row=None)


def _with_something_allowed(batch: Batch, branches: tuple[int, ...]) -> Inputs:
    """The next inputs. An episode's last mask may allow nothing, yet after a truncation the target
    needs an action there. The mask before it stands in, as forbidden actions have no true value."""
    if batch.inputs.mask is None or batch.next_inputs.mask is None:
        return batch.next_inputs
    split = partial(jnp.split, indices_or_sections=np.cumsum(branches)[:-1], axis=-1)
    now, after = split(batch.inputs.mask), split(batch.next_inputs.mask)
    masks = [
        jnp.where(own.any(axis=-1, keepdims=True), own, earlier)
        for earlier, own in zip(now, after, strict=True)
    ]
    return batch.next_inputs._replace(mask=jnp.concatenate(masks, axis=-1))


def batch_at(batches: Batch, index: Array) -> Batch:
    batch, rows = take(batches, index), batches.action.shape[1]
    return batch._replace(noise=batch.noise.reshape(rows, batch.noise.size // rows))


def draw_steps(algorithm: Algorithm, state: Any, key: Array, count: int) -> Batch:
    settings, read = algorithm.settings, algorithm.architecture.read
    drawn = state.replay.sample(key, count, settings.n_step, settings.discount)
    statistics = state.normalizer.weights()
    now, after = read(statistics, drawn.observation), read(statistics, drawn.next_observation)
    return Batch(
        now, drawn.sample, drawn.reward, after, drawn.discount, None, drawn.row, extras=drawn.extras
    )


def _draw_sequences(algorithm: Algorithm, state: Any, key: Array) -> Batch:
    """One batch of windows. With priorities, a window's first step stands for all of it."""
    settings, architecture, replay = algorithm.settings, algorithm.architecture, state.replay
    size, length, stored = settings.batch_size, settings.sequence_length, replay.transitions
    windows = draw_windows(replay, key, size // length, length, settings.n_step, settings.discount)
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
        extras=take(stored.extras, rows[-size:]),
    )


def reward_inputs(batch: Batch) -> RewardInputs:
    now, after = (inputs._replace(sequences=None) for inputs in (batch.inputs, batch.next_inputs))
    return RewardInputs(now, batch.action, after, batch.discount == 0, extras=batch.extras)


def with_actor_loss(algorithm: Algorithm, state: Any, batch: Batch, progress: Array) -> Batch:
    context = algorithm.context(state, progress)
    return batch._replace(actor_loss=partial(algorithm.objectives.actor_loss, context))


def _with_objectives(
    algorithm: Algorithm, state: Any, progress: Array, batch: Batch, key: Array
) -> Batch:
    """One batch, with the rewards that the auxiliary objectives give it now, and their draws."""
    objectives, context = algorithm.objectives, algorithm.context(state, progress)
    played = RewardInputs(batch.inputs, batch.action, batch.next_inputs, batch.discount == 0)
    if objectives.rewarding:
        reward = objectives.rewards(context, reward_inputs(batch), batch.reward)
        if algorithm.value_count > 1:  # Each has a value of its own, on a first axis.
            discount = objectives.discounts(algorithm.settings.discount, batch.discount == 0)
            batch = batch._replace(reward=reward.T, discount=discount.T)
        else:
            batch = batch._replace(reward=objectives.mixed(context, reward))
    return batch._replace(drawn=objectives.draw(context, key, played))
