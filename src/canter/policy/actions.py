"""From a policy's sample to the action that the environment takes.

A sample is one float32 row: the continuous parts first, in units where finite bounds are at ±1,
then the index of each discrete choice. Samples are stored as drawn, before any clipping.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from canter.policy.arrays import Array, clip, namespace
from canter.policy.spaces import Leaf, Leaves, Space, leaves_of

# People write the largest float32 to mean "no bound".
_UNBOUNDED = 1e30


class Decoding(NamedTuple):
    """One leaf of the action is clip(sample[:, columns] * scale + offset, low, high)."""

    leaf: Leaf
    columns: slice
    scale: np.ndarray | None  # These four are [1, size]; None where there is nothing to do.
    offset: np.ndarray | None
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class ActionWriter:
    space: Space
    scale: float = 1.0  # Continuous samples are multiplied by this first.
    scales_to_bounds: bool = True  # If not, they are in the environment's own units.

    @cached_property
    def leaves(self) -> tuple[Leaf, ...]:
        return leaves_of(self.space)

    @cached_property
    def continuous_size(self) -> int:
        return sum(leaf.size for leaf in self.leaves if leaf.kind == "box")

    @cached_property
    def branches(self) -> tuple[int, ...]:
        """The number of values of each discrete choice."""
        choices = (leaf for leaf in self.leaves if leaf.kind == "choice")
        return tuple(count for leaf in choices for count in leaf.counts)

    @property
    def sample_size(self) -> int:
        return self.continuous_size + len(self.branches)

    @property
    def bounded(self) -> bool:
        return all(_bounded(leaf).all() for leaf in self.leaves)

    @cached_property
    def decodings(self) -> list[Decoding]:
        next_column = {"box": 0, "choice": self.continuous_size}
        decodings = []
        for leaf in self.leaves:
            start = next_column[leaf.kind]
            next_column[leaf.kind] += leaf.size
            decoding = _decoding(leaf, slice(start, start + leaf.size), self.scale)
            is_raw = leaf.kind == "box" and not self.scales_to_bounds
            decodings.append(decoding._replace(scale=None, offset=None) if is_raw else decoding)
        return decodings

    def features(self, sample: Array) -> list[Array]:
        """Samples as a network reads them: the continuous part within ±1, and choices one-hot."""
        size = self.continuous_size
        amounts = sample[:, :size] if self.scales_to_bounds else self._within_one(sample[:, :size])
        parts = [clip(amounts * np.float32(self.scale), -1, 1)] if size else []
        for column, count in enumerate(self.branches, size):
            is_chosen = sample[:, column, None] == np.arange(count, dtype=np.float32)
            parts.append(is_chosen.astype(np.float32))
        return parts

    def _within_one(self, amounts: Array) -> Array:
        """Amounts in the environment's units, as the samples that would usually stand for them."""
        (own,) = ActionWriter(self.space).decodings  # No library with such samples nests actions.
        amounts = amounts if own.offset is None else amounts - np.float32(own.offset)
        return amounts if own.scale is None else amounts / np.float32(own.scale + 1e-30)

    def write(self, sample: Array) -> Leaves:
        """Convert samples [B, sample_size] to the leaves of B valid actions."""
        xp = namespace(sample)
        leaves = []
        for leaf, columns, scale, offset, low, high in self.decodings:
            values = sample[:, columns]
            values = values if scale is None else values * scale
            dtype = leaf.dtype if xp is np else leaf.dtype.replace("64", "32")
            if xp is not np and leaf.kind == "choice":  # Float32 could not hold a large start.
                values, offset = values.astype(np.int32), low.astype(np.int32)
            elif xp is not np:
                low, high = bounds_inside(*leaf.bounds, np.float32, dtype)
            values = values if offset is None else values + offset
            if leaf.kind == "box":
                values = clip(values if leaf.dtype[0] == "f" else xp.round(values), low, high)
            values = values.astype(dtype, copy=False)
            leaves.append(values if len(leaf.shape) == 1 else values.reshape(-1, *leaf.shape))
        return tuple(leaves)

    def samples_of(self, leaves: Leaves) -> np.ndarray:
        """The inverse of `write`, on NumPy."""
        sample = np.zeros((len(leaves[0]), self.sample_size), np.float32)
        for (_, columns, scale, offset, low, high), leaf in zip(
            self.decodings, leaves, strict=True
        ):
            values = leaf.reshape(len(leaf), -1).astype(np.float64)
            values.clip(low, high, out=values)
            values -= 0 if offset is None else offset
            values /= 1 if scale is None else np.where(scale == 0, 1, scale)
            sample[:, columns] = values
        return sample


def _bounded(leaf: Leaf) -> np.ndarray:
    low, high = leaf.bounds
    return (low > -_UNBOUNDED) & (high < _UNBOUNDED)


def bounds_inside(
    low: np.ndarray, high: np.ndarray, precision: type, dtype: str
) -> tuple[np.ndarray, np.ndarray]:
    """The bounds in `precision`, rounded inwards, so that a value between them fits `dtype` too."""
    if dtype == "bool":
        return low.astype(precision), high.astype(precision)
    is_whole = np.dtype(dtype).kind != "f"
    limits: Any = np.iinfo(dtype) if is_whole else np.finfo(dtype)
    sides = []
    for exact, inwards in ((low, np.inf), (high, -np.inf)):
        exact = np.clip(exact, float(limits.min), float(limits.max))
        side: np.ndarray = exact.astype(precision)
        is_outside = side < exact if inwards > 0 else side > exact
        is_outside |= is_whole & (np.abs(exact) >= 2**53)  # Float64 has already rounded these.
        side[is_outside] = np.nextafter(side[is_outside], precision(inwards))
        sides.append(side)
    return sides[0], sides[1]


def _decoding(leaf: Leaf, columns: slice, factor: float) -> Decoding:
    low, high = leaf.bounds
    if leaf.kind == "choice":
        scale, offset = np.ones_like(low), low
    else:
        # A dimension that lacks either bound is not scaled, and starts at the point nearest to 0.
        bounded = _bounded(leaf)
        left, right = np.where(bounded, low, -1.0), np.where(bounded, high, 1.0)
        scale = factor * (right - left) / 2
        offset = np.where(bounded, (right + left) / 2, np.clip(0.0, low, high))
    # Bounds must be exact in the dtype that the environment checks them in.
    precision = np.float32 if leaf.dtype in ("float16", "float32") else np.float64
    low, high = bounds_inside(low, high, precision, leaf.dtype)
    scale, offset, low, high = (part.astype(precision)[None] for part in (scale, offset, low, high))
    return Decoding(
        leaf,
        columns,
        scale if (scale != 1).any() else None,
        offset if offset.any() else None,
        low,
        high,
    )
