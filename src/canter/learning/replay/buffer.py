"""The replay buffer: a ring of whole rollouts that lives in the learner's state."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.collect.transitions import Transitions
from canter.errors import CanterError
from canter.learning.replay.frames import FramePool
from canter.learning.replay.priorities import Priorities, draw_in_proportion
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array, take
from canter.policy.spaces import Leaves


class Replayed(NamedTuple):
    """B sequences of up to n steps, each within one episode."""

    observation: Leaves  # The observation and the sample are from the first step.
    sample: Array
    reward: Array  # Σ γᵏ r_k over the sequence.
    next_observation: Leaves  # From the last step.
    discount: Array  # γ^length, or 0 after termination. Truncation still bootstraps.
    row: Array  # Where the first step is in the buffer.
    extras: dict[str, Array] | None  # Of the first step.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Replay:
    # [capacity, ...]; the capacity is a multiple of a rollout's size. An image is held as the
    # numbers of its frames in a pool, and a row that was cut is held as truncated.
    transitions: Transitions
    pools: dict[int, FramePool]  # By the index of the image's leaf.
    position: Array  # Where the next rollout goes.
    size: Array  # How many rows before `position` can be sampled.
    # A rollout's width. A transition's successor is this many rows later, unless it is terminated
    # or truncated. If only the rollout's end cut it off, its `link` may point to the successor.
    columns: int = field(metadata={"static": True})
    priorities: Priorities | None = None
    # With memory: each row's link as the rollout had it, which points back to its predecessor.
    back_links: Array = None

    @classmethod
    def empty(
        cls,
        architecture: Architecture,
        capacity: int,
        rollout_size: int,
        columns: int,
        environment_frames: int,
        zeros: Callable[..., Array],
        recurrent_size: int = 0,
    ) -> "Replay":
        """`zeros(shape, dtype)` makes each array. To measure the buffer, it need not allocate."""
        reader, pools = architecture.observations, {}
        depth = reader.frame_stack if reader.frame_stack > 1 else environment_frames
        for image in reader.images:
            leaf = reader.leaves[image.index]
            image_depth = depth if leaf.shape[0] == depth else 1
            pools[image.index] = FramePool.empty(
                leaf, image_depth, capacity, rollout_size, columns, zeros
            )

        def observations() -> Leaves:
            blank = list(architecture.blank_observation(1))
            for index, pool in pools.items():
                blank[index] = pool.latest
            return tuple(zeros((capacity, *leaf.shape[1:]), leaf.dtype) for leaf in blank)

        transitions = Transitions(
            observation=observations(),
            sample=zeros((capacity, architecture.actions.sample_size), np.float32),
            distribution=None,
            reward=zeros((capacity,), np.float32),
            next_observation=observations(),
            terminated=zeros((capacity,), bool),
            truncated=zeros((capacity,), bool),
            link=zeros((capacity,), np.int32),
        )
        back_links = None
        if recurrent_size:
            states = zeros((capacity, recurrent_size), np.float32)
            transitions = transitions._replace(recurrent_state=states)
            back_links = zeros((capacity,), np.int32)
        return cls(transitions, pools, np.int32(0), np.int32(0), columns, back_links=back_links)

    @property
    def capacity(self) -> int:
        return len(self.transitions.reward)

    def add(self, rollout: Transitions) -> "Replay":
        def write(stored: Array, new: Array) -> Array:
            rows = new.reshape(rollout.reward.size, *stored.shape[1:])
            return jax.lax.dynamic_update_slice_in_dim(stored, rows, self.position, axis=0)

        now, after, pools = list(rollout.observation), list(rollout.next_observation), {}
        for index, pool in self.pools.items():
            pools[index], now[index], after[index] = pool.add(now[index], after[index])
        count, back = rollout.reward.size, rollout.link
        rollout = rollout._replace(
            observation=tuple(now),
            next_observation=tuple(after),
            distribution=None,
            truncated=rollout.interrupted,
            link=jnp.zeros(count, jnp.int32),
            cut=None,
            agent=None,
        )
        transitions = jax.tree.map(write, self.transitions, rollout)
        back_links = self.back_links
        if back is not None:
            back_links = None if back_links is None else write(back_links, back)
            back, offset = back.reshape(-1), jnp.arange(count)
            is_kept = (back > 0) & (back - offset <= self.capacity - count)
            rows = jnp.where(
                is_kept, (self.position + offset - back) % self.capacity, self.capacity
            )
            transitions = transitions._replace(
                link=transitions.link.at[rows].set(back, mode="drop")
            )
        position = (self.position + count) % self.capacity
        size = jnp.minimum(self.size + count, self.capacity)
        for index, pool in pools.items():
            # Very short episodes fill the frame pool first, which evicts the oldest transitions.
            age = self._ages(position)
            size = jnp.min(age, where=pool.has_lost(transitions.observation[index]), initial=size)
        priorities = self.priorities and self.priorities.with_new_rows(self.position, count)
        return Replay(transitions, pools, position, size, self.columns, priorities, back_links)

    def sample(self, key: Array, count: int, n_step: int, gamma: float) -> Replayed:
        """Draw first steps with replacement: by their priorities, or else uniformly."""
        stored = self.transitions
        first = last = self.draw_rows(key, count)
        reward, discount = stored.reward[first], jnp.full(count, gamma)
        for _ in range(n_step - 1):
            distance = self.distance_to_successor(last)
            goes_on, last = distance > 0, (last + distance) % self.capacity
            reward += jnp.where(goes_on, discount * stored.reward[last], 0.0)
            discount *= jnp.where(goes_on, gamma, 1.0)
        return Replayed(
            self.observations(stored.observation, first),
            stored.sample[first],
            reward,
            self.observations(stored.next_observation, last),
            jnp.where(stored.terminated[last], 0.0, discount),
            first,
            take(stored.extras, first),
        )

    def distance_to_successor(self, rows: Array) -> Array:
        """How many rows later the next step of each row's episode is, or 0 if it is not here."""
        stored = self.transitions
        has_newer = self.age_of(rows) >= self.columns
        is_cut = stored.terminated[rows] | stored.truncated[rows]
        return jnp.where(has_newer & ~is_cut, self.columns, jnp.asarray(stored.link)[rows])

    def age_of(self, rows: Array) -> Array:
        """How many rows are newer than each of these. Those below `size` are held."""
        return (self.position - 1 - rows) % self.capacity

    def cut_off(self) -> "Replay":
        """Mark the newest rows as truncated, for a restart with new episodes. NumPy only."""
        truncated = self.transitions.truncated.copy()
        truncated[np.arange(-self.columns, 0) + self.position] = True
        return replace(self, transitions=self.transitions._replace(truncated=truncated))

    def moved_into(self, empty: "Replay") -> "Replay":
        """Copy the contents into a larger buffer, for a run that was extended. NumPy only."""
        if empty.capacity == self.capacity:
            return self
        if empty.capacity < self.capacity:
            raise CanterError("A resumed run's buffer_size cannot shrink. Put it back as it was.")
        oldest_first = (self.position + np.arange(self.capacity)) % self.capacity
        arrays = (jax.tree.leaves((own.transitions, own.back_links)) for own in (empty, self))
        for target, stored in zip(*arrays, strict=True):
            target[: self.capacity] = stored[oldest_first]
        pools = {index: pool.moved_into(empty.pools[index]) for index, pool in self.pools.items()}
        if self.priorities and empty.priorities:
            empty.priorities.by_row[: self.capacity] = self.priorities.by_row[oldest_first]
            empty = replace(
                empty, priorities=Priorities(empty.priorities.by_row, self.priorities.largest)
            )
        return replace(empty, pools=pools, position=np.int32(self.capacity), size=self.size)

    def draw_rows(self, key: Array, count: int) -> Array:
        if self.priorities:
            is_held = self._ages(self.position) < self.size
            return draw_in_proportion(key, jnp.where(is_held, self.priorities.by_row, 0.0), count)
        # The remainder favours some rows by size / 2³² at most, and costs half of `randint`.
        offset = jax.random.bits(key, (count,), jnp.uint32) % self.size.astype(jnp.uint32)
        return (self.position - self.size + offset.astype(jnp.int32)) % self.capacity

    def _ages(self, position: Array) -> Array:
        """How many rows are newer than each row."""
        ages = position - 1 - jnp.arange(self.capacity)
        return jnp.where(ages < 0, ages + self.capacity, ages)

    def observations(self, stored: Leaves, rows: Array) -> Leaves:
        return tuple(
            self.pools[index].images(leaf[rows]) if index in self.pools else leaf[rows]
            for index, leaf in enumerate(stored)
        )
