"""Replays steps in a row, for networks with memory (R2D2, Kapturowski et al. 2019).

A window has `length` steps to learn from, and before them a burn-in of half as many. It starts from
the state that was stored with its first step. That came from older weights, and the burn-in
replaces most of it.

Where an episode ends, the window goes on with the next episode in the buffer, and the memory
restarts. So every step that is learned from is a real one, and nothing passes between episodes.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from canter.learning.replay.buffer import Replay
from canter.policy.arrays import Array


class Windows(NamedTuple):
    """S windows. The first two arrays include the burn-in, and the others are [length, S]."""

    rows: Array  # [burn-in + length, S]: places in the buffer.
    restarts: Array  # True where a step does not follow on from the one before it.
    reward: Array  # Σ γᵏ r_k over up to n steps, within the episode and the window.
    discount: Array
    last: Array  # The last of those steps, as an index into the flattened rows.


def draw_windows(
    replay: Replay, key: Array, count: int, length: int, n_step: int, gamma: float
) -> Windows:
    first, burn_in = replay.draw_rows(key, count), length // 2

    def back(rows: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        earlier, is_found = _predecessors(replay, rows)
        return earlier, (earlier, ~is_found)

    def forward(rows: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        later, is_found = _successors(replay, rows)
        return later, (later, ~is_found)

    # Each break lies between two steps of the window.
    _, (earlier, early_breaks) = jax.lax.scan(back, first, length=burn_in, reverse=True)
    _, (later, breaks) = jax.lax.scan(forward, first, length=length - 1)
    rows, edge = jnp.concat([earlier, first[None], later]), jnp.ones((1, count), bool)

    rewards, stops = replay.transitions.reward[rows[burn_in:]], jnp.concat([breaks, edge])
    last = jnp.broadcast_to(jnp.arange(length)[:, None], stops.shape)
    reward, discount, sequence = rewards, jnp.full(stops.shape, gamma), jnp.arange(count)
    for _ in range(n_step - 1):
        goes_on = ~stops[last, sequence]
        last += goes_on
        reward += jnp.where(goes_on, discount * rewards[last, sequence], 0.0)
        discount *= jnp.where(goes_on, gamma, 1.0)
    last = (burn_in + last) * count + sequence
    discount = jnp.where(replay.transitions.terminated[rows.reshape(-1)[last]], 0.0, discount)
    return Windows(rows, jnp.concat([edge, early_breaks, breaks]), reward, discount, last)


def _successors(replay: Replay, rows: Array) -> tuple[Array, Array]:
    """Each row's next step, and whether there is one. If not, the next row that is held."""
    distance = replay.distance_to_successor(rows)
    later = rows + jnp.where(distance > 0, distance, replay.columns)
    oldest = replay.position - replay.size
    held = oldest + (later - oldest) % replay.capacity % replay.size
    return held % replay.capacity, distance > 0


def _predecessors(replay: Replay, rows: Array) -> tuple[Array, Array]:
    """Each row's previous step, and whether there is one. If not, the row itself."""
    link = replay.back_links[rows]
    distance = jnp.where(link > 0, link, replay.columns)
    earlier = (rows - distance) % replay.capacity
    is_held = replay.age_of(rows) + distance < replay.size
    is_found = is_held & (replay.distance_to_successor(earlier) == distance)
    return jnp.where(is_found, earlier, rows), is_found
