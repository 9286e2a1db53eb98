"""Which arrays of an observation are images, and which way round they lie.

A saved policy is read by these rules again, so a change to them needs a migration.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from canter.errors import CanterError
from canter.policy.arrays import Array
from canter.policy.spaces import Leaf

SMALLEST_SIDE = 5


@dataclass(frozen=True)
class Image:
    """One image in the observation. Any axes before the picture's own count as more channels."""

    name: str
    index: int  # Its index among the observation's leaves.
    shape: tuple[int, ...]
    channels_last: bool

    @property
    def sides(self) -> tuple[int, ...]:
        return self.shape[-3:-1] if self.channels_last else self.shape[-2:]

    @property
    def channels(self) -> int:
        return math.prod(self.shape) // math.prod(self.sides)

    @property
    def colors(self) -> int:
        """The size of the last axis if it holds channels, and otherwise 1."""
        return self.shape[-1] if self.channels_last else 1

    def arrange(self, values: Array) -> Array:
        """[B, *shape] to [B, height, width, channels], with the oldest frame's channels first."""
        planes = values.reshape(-1, self.channels // self.colors, *self.sides, self.colors)
        return planes.transpose(0, 2, 3, 1, 4).reshape(-1, *self.sides, self.channels)


def looks_like_image(leaf: Leaf) -> bool:
    """Whether a leaf is an image, and not a table whose columns each mean something different.

    Reading a small picture as numbers costs little. Reading a table as a picture gives all its
    columns one scale, and hides the small values. So an array needs some sign of being a picture.
    """
    low, high, shape = min(leaf.low), max(leaf.high), leaf.shape[-3:]

    def has_sides(smallest: int, longest_ratio: float = 2) -> bool:
        pairs = map(sorted, pairwise(shape))
        return any(smallest <= short and long <= longest_ratio * short for short, long in pairs)

    if len(shape) < 2:
        return False
    if len(shape) == 2 and len(leaf.low) + len(leaf.high) > 2:
        return False  # Its elements have different bounds.
    if np.dtype(leaf.dtype).kind != "f" and high - low <= 255:  # Pixels, or the cells of a board.
        return len(shape) == 3 or (low, high) == (0, 255) or has_sides(SMALLEST_SIDE)
    if len(shape) == 2:
        return has_sides(16 if has_pixel_bounds(leaf) else 64) or has_sides(32, 1)
    has_colors = min(shape[0], shape[2]) <= 4
    return (
        (has_colors and has_sides(16, math.inf))
        or has_sides(16, 1)
        or (has_pixel_bounds(leaf) and has_sides(SMALLEST_SIDE))
    )


def has_pixel_bounds(leaf: Leaf) -> bool:
    low, high = min(leaf.low), max(leaf.high)
    return (low, high) == (-1, 1) or (low == 0 and high <= 255)


def channels_come_last(shape: tuple[int, ...], layout: str) -> bool | None:
    """Whether an array of this shape ends in its channels. None if it is not an image."""
    if layout == "flat" or len(shape) < 2:
        return None
    if len(shape) == 2:
        return False if min(shape) >= SMALLEST_SIDE else None
    left, middle, right = shape[-3:]
    fits_first, fits_last = (min(middle, side) >= SMALLEST_SIDE for side in (right, left))
    if not (fits_first and fits_last):
        return fits_last if fits_first or fits_last else None
    if layout != "auto":
        return layout == "channels_last"
    if (left == middle) != (middle == right):  # A square picture.
        return left == middle
    if 2 * min(left, right) <= min(middle, max(left, right)):  # Far fewer channels than pixels.
        return right < left
    raise CanterError(
        f"An observation of shape {shape} could have its channels first or last. Say which with "
        "--image-layout channels_first or channels_last, or use flat if it is not an image."
    )
