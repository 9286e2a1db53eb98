"""Returns and advantages. Arrays are [T, B]: time, then one column for each stream of steps."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from canter.collect.transitions import Transitions
from canter.policy.arrays import Array
from canter.policy.spaces import Leaves


def generalized_advantages(
    reward: Array,
    value: Array,
    next_value: Array,
    terminated: Array,
    truncated: Array,
    gamma: float,
    gae_lambda: float,
) -> Array:
    """GAE (Schulman et al. 2016, equation 16).

        δ_t = r_t + γ V(s'_t) - V(s_t)
        A_t = δ_t + γ λ A_{t+1}

    Termination drops both terms that look ahead. Truncation and the end of the rollout drop only
    A_{t+1}: `next_value` is that of the true next observation, so it still counts.
    """
    delta = reward + gamma * jnp.where(terminated, 0.0, next_value) - value
    decay = jnp.where(terminated | truncated, 0.0, gamma * gae_lambda)

    def step(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        advantage = row[0] + row[1] * later
        return advantage, advantage

    return jax.lax.scan(step, jnp.zeros_like(delta[0]), (delta, decay), reverse=True)[1]


def at_horizon(ended: Array, horizon: int) -> Array:
    """Marks every `horizon`-th step, counted from the start of its episode or of the rollout."""
    steps = jnp.arange(1, len(ended) + 1)[:, None]
    last_end = jax.lax.cummax(jnp.where(ended, steps, 0), axis=0)
    return (steps - last_end) % horizon == 0


def running_returns(
    so_far: Array, reward: Array, ended: Array, gamma: float
) -> tuple[Array, Array]:
    """R_t = γ R_{t-1} + r_t, started anew with each episode. Returns what to carry on, and R."""

    def step(before: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        now = gamma * before + row[0]
        return jnp.where(row[1], 0.0, now), now

    return jax.lax.scan(step, so_far, (reward, ended))


def values_sparingly(
    value_of: Callable[[Leaves], Array], rollout: Transitions, chunk: int = 64
) -> tuple[Array, Array]:
    """V(s) and V(s'), both flat, for a network that is too costly to run twice on every row.

    Most next observations are the next row's observation. Only the others are evaluated.
    """
    size, columns = rollout.reward.size, rollout.reward.shape[1]
    needed = (rollout.truncated.at[-1].set(True) & ~rollout.terminated).reshape(-1)

    def fill(values: Array, observation: Leaves, rows: Array, count: Array) -> Array:
        flat = [leaf.reshape(size, *leaf.shape[2:]) for leaf in observation]
        chunks = jnp.pad(rows, (0, -size % chunk), constant_values=size).reshape(-1, chunk)

        def step(index: Array, values: Array) -> Array:
            found = value_of(tuple(leaf[chunks[index]] for leaf in flat))
            return values.at[chunks[index]].set(found, mode="drop")

        return jax.lax.fori_loop(0, -(-count // chunk), step, values)

    value = fill(jnp.zeros(size), rollout.observation, jnp.arange(size), size)
    (rows,) = jnp.nonzero(needed, size=size, fill_value=size)
    return value, fill(jnp.roll(value, -columns), rollout.next_observation, rows, needed.sum())
