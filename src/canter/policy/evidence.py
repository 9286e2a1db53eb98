"""What real observations show about a Box, beyond what it declares.

They show whether an array is an image or a table, and whether a number has an offset that would
cost it its digits in float32. Both go into the leaf, and so are saved with the policy. Samples are
[N, *shape], with all their digits.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from canter.policy.images import Image, channels_come_last, has_pixel_bounds, looks_like_image
from canter.policy.masks import MASK_KEY
from canter.policy.sets import SetLayout
from canter.policy.spaces import Leaf, Leaves, Space, leaves_of, map_leaves, walk

SAMPLES = 64  # Enough for both questions.
# Float32 leaves under a thousand levels to a number that varies by less than this share of itself.
_NARROW = 1e-4
_LARGE = 2.0**20  # From here on, float32 has steps of an eighth or more.
_HIDDEN = 50  # A column that spans this many times less than its image is lost in it.
_UNRELATED = 0.02  # Neighbouring pixels correlate more than this, even under heavy noise.


def is_in_doubt(leaf: Leaf) -> bool:
    """Whether it has the shape of an image, and nothing that it declares settles the matter."""
    is_bytes = leaf.is_whole and max(leaf.high) - min(leaf.low) <= 255
    has_shape = channels_come_last(leaf.shape, "channels_last") is not None
    return leaf.kind == "box" and leaf.sensor is None and has_shape and not is_bytes


def _may_lose_digits(first: np.ndarray) -> bool:
    """Whether one observation has a number large enough to be worth watching for a while."""
    if first.dtype != np.float64:
        return False
    size = np.abs(first)
    return bool(((size >= 100) | ((size >= 8) & _is_rounded(first))).any())


class Questions(NamedTuple):
    """What is left for real observations to settle."""

    images: bool
    offsets: bool

    def are_open(self, space: Space, first: Leaves, layout: SetLayout) -> bool:
        """Whether it is worth watching for more observations than these."""
        return any(
            (self.images and index not in layout.indices and is_in_doubt(leaf))
            or (self.offsets and _may_lose_digits(values))
            for index, (leaf, values) in enumerate(zip(leaves_of(space), first, strict=False))
        )

    def answered(self, space: Space, samples: Leaves, layout: SetLayout) -> Space:
        found = {}
        for index, (path, leaf) in enumerate(walk(space)):
            is_plain = index not in layout.indices
            found[path] = self._answered(path, leaf, samples[index]) if is_plain else leaf
        paths = list(found)
        for own in layout.sets if self.offsets else ():
            is_present = own.read(samples).is_present
            for index, leaf in own.leaves:
                # An offset for each row would tell the rows apart, so there is one for each column.
                rows = samples[index][is_present].reshape(-1, leaf.size // own.rows)
                if len(rows) and rows.dtype == np.float64 and np.isfinite(rows).all():
                    offset = _offset(replace(leaf, shape=leaf.shape[1:]), rows)
                    found[paths[index]] = replace(leaf, offset=offset)
        return map_leaves(lambda path, _: found[path], space)

    def _answered(self, path: tuple, leaf: Leaf, samples: np.ndarray) -> Leaf:
        if samples.dtype != np.float64 or not np.isfinite(samples).all() or MASK_KEY in path[:1]:
            return leaf
        is_image = declared = looks_like_image(leaf)
        if self.images and is_in_doubt(leaf):
            is_image = (
                not _shows_a_table(leaf, samples) if declared else _shows_an_image(leaf, samples)
            )
        # An offset for each pixel would rub a picture out.
        offset = (
            _offset(leaf, samples.reshape(len(samples), -1))
            if self.offsets and not is_image
            else ()
        )
        return replace(leaf, offset=offset, is_image=None if is_image == declared else is_image)


def _is_rounded(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return values.astype(np.float32) != values


def _offset(leaf: Leaf, rows: np.ndarray) -> tuple[float, ...]:
    """One of each number's own values, or 0 for a number that needs none."""
    middle = np.quantile(rows, 0.5, axis=0, method="nearest")
    is_near = np.abs(rows - middle) < _NARROW * np.abs(middle)
    is_narrow = (is_near.mean(axis=0) > 0.5) & (is_near & (rows != middle)).any(axis=0)
    is_rounded = is_near & _is_rounded(rows)
    offset = np.where(is_narrow, rows[is_rounded.argmax(axis=0), np.arange(leaf.size)], 0.0)
    offset *= is_rounded.any(axis=0)
    if leaf.dtype != "float32":  # A large number that has not moved yet may still do so.
        is_still = (rows == middle).all(axis=0) & (np.abs(middle) >= _LARGE)
        offset = np.where(is_still & ~_is_marker(middle), middle, offset)
    return tuple(offset.tolist()) if offset.any() else ()


def _is_marker(values: np.ndarray) -> np.ndarray:
    """Whether each is like 1e9 or 2³¹ - 1, which stand for "nothing in sight". With such an offset,
    the real readings would lose their digits instead."""
    sizes = np.abs(values).clip(1, 1e300)
    near = [np.abs(base ** np.round(np.log(sizes) / np.log(base)) - sizes) <= 1 for base in (2, 10)]
    return near[0] | near[1] | (sizes > 2**53)


def _shows_an_image(leaf: Leaf, samples: np.ndarray) -> bool:
    """Whether it would count as an image, had it declared the values that it really holds."""
    low, high = float(samples.min()), float(samples.max())
    if low == high:
        return False
    if (samples == samples.round()).all() and high - low < 32:  # The pieces on a board.
        seen = replace(leaf, dtype="int32", low=(low,), high=(high,))
    elif len(leaf.shape) > 2 and (low >= 0 or (low >= -1 and high <= 1)):
        seen = replace(leaf, low=(0.0 if low >= 0 else -1.0,), high=(max(high, 1.0),))
    else:
        return False
    has_own_bounds = len(leaf.shape) == 2 and len(leaf.low) + len(leaf.high) > 2
    return looks_like_image(seen) and not has_own_bounds and not _shows_a_table(leaf, samples)


def _shows_a_table(leaf: Leaf, samples: np.ndarray) -> bool:
    """A picture's rows and columns are alike. A table's columns each mean something else."""
    last = len(leaf.shape) > 2 and leaf.shape[-1] < leaf.shape[-3]
    planes = Image("", 0, leaf.shape, last).arrange(samples)  # [N, height, width, channels]
    for plane in np.moveaxis(planes, -1, 0):
        if _hides_a_line(plane, 1) != _hides_a_line(plane, 2):
            return True
    if len(leaf.shape) > 2 or has_pixel_bounds(leaf) or len(np.unique(samples[:4])) <= 256:
        return False
    return min(_correlation(samples), _correlation(samples.swapaxes(1, 2))) < _UNRELATED


def _hides_a_line(plane: np.ndarray, axis: int) -> bool:
    """Whether one scale for the whole of [N, height, width] would hide a row or a column, which
    lies beside one that is far larger."""
    spans = np.ptp(plane, axis=(0, 3 - axis))
    levels = np.abs(plane).max(axis=(0, 3 - axis))
    is_hidden = (spans > 0) & (_HIDDEN * spans < np.ptp(plane))
    # A blob fades out gradually, so its faint edge is no evidence.
    steps = np.abs(np.diff(np.log(levels[spans > 0])))
    return bool(is_hidden.any() and (steps > np.log(_HIDDEN / 5)).any())


def _correlation(samples: np.ndarray) -> float:
    """Between each cell's changes and those of the cell below it, or 1 if nothing changes."""
    changes = samples - samples.mean(axis=0)
    if not (size := np.mean(changes**2)):
        return 1.0
    return float(np.abs(np.mean(changes[:, 1:] * changes[:, :-1])) / size)
