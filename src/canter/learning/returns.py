"""Returns and advantages. Arrays are [T, B]: time, then one column for each stream of steps."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.collect.transitions import Transitions
from canter.policy.arrays import Array, take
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
    A_{t+1}: `next_value` is the value of the true next observation, so it still counts.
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
    so_far: Array, reward: Array, ended: Array, gamma: float, agent: Array | None = None
) -> tuple[Array, Array]:
    """R_t = γ R_{t-1} + r_t, restarted with each episode. Returns the next `so_far`, and R.

    `so_far` holds each column's return. Where agents share one column, it holds each `agent`'s
    return, so that these too carry over into later rollouts.
    """

    def step(before: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        now = gamma * before + row[0]
        return jnp.where(row[1], 0.0, now), now

    def step_of_agent(carried: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        place = row[2][0] % len(carried)
        after, now = step(jax.lax.dynamic_slice_in_dim(carried, place, 1), row[:2])
        return jax.lax.dynamic_update_slice_in_dim(carried, after, place, 0), now

    if agent is None:
        return jax.lax.scan(step, so_far, (reward, ended))
    return jax.lax.scan(step_of_agent, so_far, (reward, ended, agent))


class RealValue(NamedTuple):
    """The mean discounted return that actually followed recent states, to compare Q with.

    Summed over an episode's states, those returns are Σ w_t r_t, where w_t = 1 + γ + ... + γᵗ. The
    states count as Σ (1 - γ) w_t, and on termination as γ w_t more, which makes their true number.
    This assumes that steps beyond a time limit would pay as the steps before it did.
    """

    weight: Array  # w of each agent's last step.
    total: Array
    states: Array

    @classmethod
    def empty(cls, agents: int) -> "RealValue":
        return cls(np.zeros(agents, np.float32), np.float32(0), np.float32(0))

    def add(self, rollout: Transitions, gamma: float, memory: int = 5000) -> "RealValue":
        """Add a rollout. Older steps fade out over about `memory` steps."""
        kept, ones = math.exp(-rollout.reward.size / memory), jnp.ones_like(rollout.reward)
        last, weight = running_returns(self.weight, ones, rollout.ended, gamma, rollout.agent)
        states = weight * jnp.where(rollout.terminated, 1.0, 1 - gamma)
        total = kept * self.total + (weight * rollout.reward).sum()
        return RealValue(last, total, kept * self.states + states.sum())

    def mean(self) -> Array:
        return jnp.where(self.states > 0, self.total / self.states, jnp.nan)


def next_values_sparingly(
    value_of: Callable[[Leaves, Array], Array],
    rollout: Transitions,
    value: Array,
    next_state: Array | None = None,
    chunk: int = 32,
) -> Array:
    """V(s') from V(s), both flat, for a network that is too costly to run twice on every row.

    Most next observations are the next row's observation. Only the others are evaluated.
    `value_of` takes observations and their rows of `next_state`, the recurrent state before s'.
    """
    size, columns = rollout.terminated.size, rollout.terminated.shape[1]
    needed = (rollout.interrupted.at[-1].set(True) & ~rollout.terminated).reshape(-1)
    (rows,) = jnp.nonzero(needed, size=size + -size % chunk, fill_value=size)
    chunks = rows.reshape(-1, chunk)
    flat = [leaf.reshape(size, *leaf.shape[2:]) for leaf in rollout.next_observation]

    def fill(index: Array, values: Array) -> Array:
        found = value_of(*take((tuple(flat), next_state), chunks[index]))
        return values.at[chunks[index]].set(found, mode="drop")

    return jax.lax.fori_loop(0, -(-needed.sum() // chunk), fill, jnp.roll(value, -columns, axis=0))
