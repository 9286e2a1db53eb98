"""Logged steps, split into those to learn from and those to judge by."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from canter.collect.transitions import Demonstrations, Transitions
from canter.errors import CanterError
from canter.learning.algorithm import Algorithm
from canter.learning.normalization import statistics_of
from canter.learning.replay.buffer import Replay
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array, Parameters, concatenate, take
from canter.policy.observations import Inputs, Sequences

HELD_OUT = 0.2
_FEWEST_EPISODES, _BLOCKS = 20, 50  # With fewer episodes than that, blocks of rows are held out.
_FEWEST_STEPS, _ROWS_AT_ONCE = 10, 2_048


class Units(NamedTuple):
    """Stands where a learner has its normaliser. The rewards are stored in their final units."""

    statistics: Parameters

    def weights(self) -> Parameters:
        return self.statistics

    def reward_scale(self) -> float:
        return 1.0


class Dataset(NamedTuple):
    """What `draw_batches` reads."""

    replay: Replay
    normalizer: Units


class Split(NamedTuple):
    part: np.ndarray  # [N]: each step's episode, or its block of a long one.
    is_held_out: np.ndarray  # [N]


def split(steps: Transitions, rng: np.random.Generator) -> Split:
    count, part = len(steps.reward), np.cumsum(np.roll(steps.ended, 1)) - 1
    if part[-1] + 1 < _FEWEST_EPISODES or np.bincount(part).max() > HELD_OUT * count:
        part = np.arange(count) * min(_BLOCKS, count) // count
    chosen = rng.permutation(part[-1] + 1)[: math.ceil(HELD_OUT * (part[-1] + 1))]
    return Split(part, np.isin(part, chosen))


def reward_units(steps: Transitions, gamma: float) -> tuple[float, float]:
    """A shift and a scale that bring values to about ±1. Where no episode really ends, a constant
    in the rewards changes no choice, and is taken out."""
    rewards, ends = steps.reward.astype(np.float64), steps.terminated.mean()
    shift, horizon = 0.0 if ends else rewards.mean(), min(1 / (1 - gamma + ends + 1e-9), 1e3)
    return float(shift), math.hypot(
        (rewards.mean() - shift) * horizon, rewards.std() * horizon**0.75
    ) or 1.0


def dataset_of(algorithm: Algorithm, shown: Demonstrations, is_used: np.ndarray) -> Dataset:
    architecture, steps = algorithm.architecture, shown.steps
    if len(rows := np.flatnonzero(is_used & shown.is_whole)) < _FEWEST_STEPS:
        raise CanterError(
            f"Only {shown.is_whole.sum():,} of the logs' {len(is_used):,} steps have a reward and "
            "a next observation, or a real end. If episodes really end, give --terminated. "
            "Otherwise check the rewards, --episode and --time."
        )
    shift, scale = reward_units(steps, algorithm.settings.discount)
    kept, links = take(steps, rows), np.zeros(len(rows), np.int32)
    kept = kept._replace(
        reward=np.float32((kept.reward - np.float64(shift)) / scale),
        truncated=kept.truncated | (np.diff(rows, append=-1) != 1),
        link=links,
        recurrent_state=with_critic_cells(architecture, kept.recurrent_state),
    )
    replay = Replay(kept, {}, np.int32(0), np.int32(len(rows)), 1, back_links=links)
    return Dataset(replay, Units(statistics_of(architecture.observations, steps.observation)))


def with_critic_cells(architecture: Architecture, state: np.ndarray | None) -> np.ndarray | None:
    return None if state is None else np.pad(state, ((0, 0), (0, architecture.memory_size)))


def along(
    function: Callable[[Inputs, Inputs], Any],
    architecture: Architecture,
    statistics: Parameters,
    steps: Transitions,
    rows: np.ndarray,
) -> Any:
    """`function(inputs, next_inputs)` for these rows, in NumPy. A memory follows the rows in
    order."""
    size = min(len(rows), _ROWS_AT_ONCE)

    @jax.jit
    def of_piece(own: Transitions, restarts: Array) -> Any:
        read = partial(architecture.read, statistics)
        now, after = read(own.observation, own.recurrent_state), read(own.next_observation)
        if architecture.memory:
            past, cells = (
                Sequences(now, restarts[:, None]),
                own.recurrent_state[:, -architecture.memory_size :],
            )
            state = jax.numpy.concat(
                [architecture.recurrent_state(cells, own.sample), cells], axis=1
            )
            now = now._replace(sequences=past)
            after = after._replace(
                recurrent_state=state, sequences=past._replace(previous=np.arange(size))
            )
        return function(now, after)

    found = []
    for start in range(0, len(rows), size):
        piece = np.resize(rows[start : start + size], size)
        own = take(steps, piece)
        own = own._replace(recurrent_state=with_critic_cells(architecture, own.recurrent_state))
        restarts = (np.diff(piece, prepend=-2) != 1) | np.roll(own.ended, 1)
        found.append(jax.tree.map(np.asarray, of_piece(own, restarts)))
    return take(concatenate(found), slice(len(rows)))


def likeliest(architecture: Architecture, weights: Parameters, inputs: Inputs) -> Array:
    """The sample of the action that a policy hands over, within its bounds."""
    sample, size = (
        architecture.output.mode(architecture.actor(weights, inputs)),
        architecture.actions.continuous_size,
    )
    return jax.numpy.concat([sample[:, :size].clip(-1, 1), sample[:, size:]], axis=1)
