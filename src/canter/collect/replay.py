"""The replay buffer: a ring of whole rollouts that lives in the learner's state."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.collect.transitions import Transitions
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array


class Replay(NamedTuple):
    transitions: Transitions  # [capacity, ...]; the capacity is a multiple of a rollout's size.
    position: Array  # Where the next rollout goes.
    size: Array

    @classmethod
    def empty(cls, architecture: Architecture, capacity: int) -> "Replay":
        def observations() -> tuple[np.ndarray, ...]:
            leaves = architecture.observations.leaves
            return tuple(np.zeros((capacity, *leaf.shape), leaf.stored_dtype) for leaf in leaves)

        transitions = Transitions(
            observation=observations(),
            sample=np.zeros((capacity, architecture.actions.sample_size), np.float32),
            distribution=None,
            reward=np.zeros(capacity, np.float32),
            next_observation=observations(),
            terminated=np.zeros(capacity, bool),
            truncated=np.zeros(capacity, bool),
        )
        return cls(transitions, np.int32(0), np.int32(0))

    def add(self, rollout: Transitions) -> "Replay":
        def write(stored: Array, new: Array) -> Array:
            rows = new.reshape(-1, *stored.shape[1:])
            return jax.lax.dynamic_update_slice_in_dim(stored, rows, self.position, axis=0)

        count, capacity = rollout.reward.size, len(self.transitions.reward)
        return Replay(
            jax.tree.map(write, self.transitions, rollout._replace(distribution=None)),
            (self.position + count) % capacity,
            jnp.minimum(self.size + count, capacity),
        )

    def sample(self, key: Array, count: int) -> Transitions:
        """Draw uniformly, with replacement."""
        # The remainder favours some rows by size / 2³² at most, and costs half of `randint`.
        rows = jax.random.bits(key, (count,), jnp.uint32) % self.size.astype(jnp.uint32)
        return jax.tree.map(lambda stored: stored[rows], self.transitions)
