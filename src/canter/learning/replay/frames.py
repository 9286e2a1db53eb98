"""Stores each frame of an image observation once, however many stacks and transitions share it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np

from canter.policy.arrays import Array
from canter.policy.spaces import Leaf

# A transition takes one frame, and so does the start of an episode. The pool has room for episodes
# that average this many steps, or for the worst case if that fits in _SMALL_POOL_BYTES.
_SHORTEST_MEAN_EPISODE = 8
_SMALL_POOL_BYTES = 2**26


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FramePool:
    """A ring of frames. Frame number n lies in row n % len(frames) until it is overwritten."""

    frames: Array  # [pool size, values in a frame]
    written: Array  # How many frames have ever been written.
    latest: Array  # [columns, depth]: the frame numbers of each column's last next_observation.
    shape: tuple[int, ...] = field(metadata={"static": True})  # The shape of one observation.

    @classmethod
    def empty(
        cls,
        leaf: Leaf,
        depth: int,
        capacity: int,
        rollout_size: int,
        columns: int,
        zeros: Callable[..., Array],
    ) -> "FramePool":
        """`depth` is the number of frames in an observation."""
        frame_size = leaf.size // depth
        small = min(
            2 * depth * capacity, _SMALL_POOL_BYTES // leaf.stored_dtype.itemsize // frame_size
        )
        usual = math.ceil(capacity * (1 + 1 / _SHORTEST_MEAN_EPISODE))
        # Whatever happens, the newest rollout fits, with the older frames that its stacks use.
        size = max(small, usual, 2 * depth * (rollout_size + (depth + 1) * columns))
        frames = zeros((size, frame_size), leaf.stored_dtype)
        return cls(frames, np.int32(0), zeros((columns, depth), np.int32), leaf.shape)

    def add(self, observation: Array, next_observation: Array) -> tuple["FramePool", Array, Array]:
        """Take a rollout's images, and return their frames' numbers, each [T, B, depth].

        Frames are shared only where their content is seen to be equal, so nothing is assumed about
        how the environment stacks them.
        """
        columns, depth = self.latest.shape
        now, after = (
            images.reshape(-1, columns, depth, self.frames.shape[1])
            for images in (observation, next_observation)
        )
        before = jnp.concat([self.frames[self.latest % len(self.frames)][None], after[:-1]])
        follows = (now == before).all(axis=(2, 3)).at[0].min(self.written > 0)
        is_filled = (now == now[:, :, :1]).all(axis=(2, 3))
        slides = (now[:, :, 1:] == after[:, :, :-1]).all(axis=(2, 3))

        is_last = np.arange(depth) == depth - 1
        new_now = ~follows[..., None] & (is_last | ~is_filled[..., None])
        is_new = jnp.concat([new_now, is_last | ~slides[..., None]], axis=2)  # [T, B, 2 × depth]
        numbers = self.written + jnp.cumsum(is_new).reshape(is_new.shape) - is_new

        def link(latest: Array, row: tuple[Array, ...]) -> tuple[Array, tuple[Array, Array]]:
            follows, is_new, numbers = row
            # A frame that is not new takes the next new frame's number: a filled stack's last.
            start = jnp.where(follows[:, None], latest, numbers[:, :depth])
            end = jnp.where(is_new[:, depth:], numbers[:, depth:], jnp.roll(start, -1, axis=1))
            return end, (start, end)

        latest, (start, end) = jax.lax.scan(link, self.latest, (follows, is_new, numbers))
        rows = jnp.where(is_new, numbers % len(self.frames), len(self.frames))
        frames = self.frames.at[rows].set(jnp.concat([now, after], axis=2), mode="drop")
        written = self.written + is_new.sum()
        return replace(self, frames=frames, written=written, latest=latest), start, end

    def images(self, numbers: Array) -> Array:
        return self.frames[numbers % len(self.frames)].reshape(-1, *self.shape)

    def moved_into(self, empty: "FramePool") -> "FramePool":
        """Copy the frames into a larger pool. NumPy only."""
        numbers = np.arange(max(0, self.written - len(self.frames)), self.written)
        empty.frames[numbers % len(empty.frames)] = self.frames[numbers % len(self.frames)]
        return replace(self, frames=empty.frames)

    def has_lost(self, numbers: Array) -> Array:
        """For each row of frame numbers, whether its oldest frame has been overwritten."""
        return numbers[:, 0] < self.written - len(self.frames)
