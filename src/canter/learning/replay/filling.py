"""Puts demonstrations into a new replay buffer."""

from typing import Any

import jax
import numpy as np

from canter.collect.rollouts import blank_extras
from canter.collect.transitions import Demonstrations
from canter.learning.replay.update import OffPolicy, store
from canter.policy.arrays import take

_store = jax.jit(store, donate_argnums=1)


def filled_with(algorithm: OffPolicy, state: Any, demonstrations: Demonstrations) -> Any:
    """Takes and returns NumPy. A few steps go in twice, to make up whole rollouts."""
    steps, is_whole, _ = demonstrations
    if not len(whole := np.flatnonzero(is_whole)):
        return state
    size, columns = algorithm.settings.rollout_size, state.replay.columns
    count = min(len(whole) + -len(whole) % size, state.replay.capacity)
    # Each column is a stretch of them, in order.
    rows = np.resize(whole, count).reshape(columns, -1).T
    breaks = np.diff(rows, axis=0, append=-1) != 1
    state = jax.device_put(state)
    for start in range(0, len(rows), size // columns):
        span = slice(start, start + size // columns)
        rollout = take(steps, rows[span])
        rollout = rollout._replace(truncated=rollout.truncated | breaks[span])
        extras = blank_extras(algorithm.extras, *rollout.reward.shape)  # Recordings have none.
        rollout = rollout._replace(extras=extras)
        if not algorithm.dense:
            rollout = rollout._replace(
                agent=np.zeros((size, 1), np.int32), cut=np.arange(size)[:, None] == size - 1
            )
        state = _store(algorithm, state, rollout)
    return jax.tree.map(np.array, state)
