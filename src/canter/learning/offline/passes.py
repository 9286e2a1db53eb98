"""Runs networks over logged steps, with the frames and the memory that led up to each."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from canter.collect.transitions import Transitions
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array, Parameters, concatenate, take
from canter.policy.observations import Inputs, Sequences

_ROWS_AT_ONCE = 2_048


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
            past = Sequences(now, restarts[:, None])
            cells = own.recurrent_state[:, -architecture.memory_size :]
            state = jnp.concat([architecture.recurrent_state(cells, own.sample), cells], axis=1)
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
    sample = architecture.output.mode(architecture.actor(weights, inputs))
    size = architecture.actions.continuous_size
    return jnp.concat([sample[:, :size].clip(-1, 1), sample[:, size:]], axis=1)
