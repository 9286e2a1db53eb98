"""The replay buffer: a ring of whole rollouts that lives in the learner's state."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.collect.transitions import Transitions
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array
from canter.policy.spaces import Leaves


class Replayed(NamedTuple):
    """B stretches of up to n steps, each within one episode."""

    observation: Leaves  # Of the first step, and so is the sample.
    sample: Array
    reward: Array  # Σ γᵏ r_k over the stretch.
    next_observation: Leaves  # Of the last step.
    discount: Array  # γ to the stretch's length, or 0 after termination. A time limit is no end.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Replay:
    transitions: Transitions  # [capacity, ...]; the capacity is a multiple of a rollout's size.
    position: Array  # Where the next rollout goes.
    size: Array
    # Of a rollout. So a transition's successor, where it has one, is this many rows on.
    columns: int = field(metadata={"static": True})

    @classmethod
    def empty(cls, architecture: Architecture, capacity: int, columns: int) -> "Replay":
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
        return cls(transitions, np.int32(0), np.int32(0), columns)

    @property
    def capacity(self) -> int:
        return len(self.transitions.reward)

    def add(self, rollout: Transitions) -> "Replay":
        def write(stored: Array, new: Array) -> Array:
            rows = new.reshape(-1, *stored.shape[1:])
            return jax.lax.dynamic_update_slice_in_dim(stored, rows, self.position, axis=0)

        return replace(
            self,
            transitions=jax.tree.map(write, self.transitions, rollout._replace(distribution=None)),
            position=(self.position + rollout.reward.size) % self.capacity,
            size=jnp.minimum(self.size + rollout.reward.size, self.capacity),
        )

    def sample(self, key: Array, count: int, n_step: int, gamma: float) -> Replayed:
        """Draw first steps uniformly, with replacement."""
        stored = self.transitions
        # The remainder favours some rows by size / 2³² at most, and costs half of `randint`.
        draws = jax.random.bits(key, (count,), jnp.uint32)
        first = last = (draws % self.size.astype(jnp.uint32)).astype(jnp.int32)
        reward, discount = stored.reward[first], jnp.full(count, gamma)
        for _ in range(n_step - 1):
            has_newer = (self.position - 1 - last) % self.capacity >= self.columns
            goes_on = has_newer & ~(stored.terminated[last] | stored.truncated[last])
            last = jnp.where(goes_on, (last + self.columns) % self.capacity, last)
            reward += jnp.where(goes_on, discount * stored.reward[last], 0.0)
            discount *= jnp.where(goes_on, gamma, 1.0)
        return Replayed(
            tuple(leaf[first] for leaf in stored.observation),
            stored.sample[first],
            reward,
            tuple(leaf[last] for leaf in stored.next_observation),
            jnp.where(stored.terminated[last], 0.0, discount),
        )
