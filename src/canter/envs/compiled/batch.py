"""Runs many copies of a JAX environment, with time limits and resets."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from canter.envs.compiled.protocol import CompiledEnvironment
from canter.envs.contract import Behavior
from canter.envs.spaces import describe
from canter.policy.arrays import Array
from canter.policy.spaces import Leaves, assemble, leaves_of, split


class Copies(NamedTuple):
    """Where each copy stands. Every array is [N, ...]."""

    state: Any
    observation: Leaves
    elapsed: Array  # Steps into the episode.


class Result(NamedTuple):
    reward: Array
    next_observation: Leaves  # Before any reset.
    terminated: Array
    truncated: Array


@dataclass(frozen=True)
class CompiledBatch:
    env: CompiledEnvironment
    time_limit: int | None

    @cached_property
    def behavior(self) -> Behavior:
        return Behavior(
            describe(self.env.observation_space, "observation"),
            describe(self.env.action_space, "action"),
            dense=True,
        )

    def start(self, keys: Array) -> Copies:
        """A new episode for each key."""
        state, observation = jax.vmap(self.env.reset)(keys)
        return Copies(state, self._leaves(observation), jnp.zeros(len(keys), jnp.int32))

    def step(
        self, copies: Copies, action: Leaves, keys: Array, restarts: Copies
    ) -> tuple[Copies, Result]:
        """Step every copy. One whose episode ends goes on from its row of `restarts`."""
        state, observation, reward, terminated = jax.vmap(self.env.step)(
            copies.state, assemble(self.behavior.action_space, iter(action)), keys
        )
        reached = Copies(state, self._leaves(observation), copies.elapsed + 1)
        terminated = terminated.astype(bool)
        truncated = reached.elapsed >= min(self.time_limit or 2**31, 2**31 - 1)
        ended = terminated | truncated

        def choose(restart: Array, going_on: Array) -> Array:
            return jnp.where(ended.reshape(-1, *[1] * (restart.ndim - 1)), restart, going_on)

        result = Result(reward.astype(jnp.float32), reached.observation, terminated, truncated)
        return jax.tree.map(choose, restarts, reached), result

    def _leaves(self, observation: Any) -> Leaves:
        space = self.behavior.observation_space
        return tuple(
            jnp.asarray(values, leaf.stored_dtype)
            for leaf, values in zip(leaves_of(space), split(space, observation), strict=True)
        )
