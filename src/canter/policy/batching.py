"""Copies raw observations into the arrays that Canter stores, and never changes a value silently.

The one exception is float32's own rounding. Where that would matter, a leaf has an offset.
"""

import contextvars
import reprlib
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from canter.errors import CanterError
from canter.policy.packing import pack, unpack
from canter.policy.spaces import Leaf, Leaves, Space, field_name, leaves_of, split, walk

_FAR = 5  # Times the range between the bounds.
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

# NumPy keeps its handling of errors in a context variable. Entering `np.errstate` at every step
# would cost several times as much as running in a context that has it already.
with np.errstate(over="raise", under="ignore"):
    _RAISING_ON_OVERFLOW = contextvars.copy_context()


def stack(space: Space, observations: Sequence[Any]) -> Leaves:
    """Copy a list of observations into batched leaves, safe from an environment's reused buffer."""
    if isinstance(space, Leaf):
        return (_as_batch((), space, observations),)
    rows = [split(space, observation) for observation in observations]
    columns = zip(*rows, strict=True) if rows else [()] * len(leaves_of(space))
    return tuple(
        _as_batch(*part, column) for part, column in zip(walk(space), columns, strict=True)
    )


def read_batch(space: Space, batch: Any) -> Leaves:
    """Copy a batch into leaves. It is nested as the space is, as from a vector environment."""
    parts = zip(walk(space), split(space, batch, is_batch=True), strict=True)
    leaves = tuple(_as_batch(*part, values) for part, values in parts)
    if len(set(map(len, leaves))) > 1:
        sizes = zip(walk(space), map(len, leaves), strict=True)
        raise CanterError(
            "Every part of a batch must have as many rows, but "
            + " and ".join(f"{field_name(path)} has {size}" for (path, _), size in sizes)
            + "."
        )
    return leaves


def as_given(leaf: Leaf, values: np.ndarray) -> Any:
    """Stored values, in the environment's own units and dtype. A Sequence comes one at a time."""
    if leaf.element is not None:
        return unpack(leaf, values + leaf.offsets)
    if leaf.offset:
        values = values + leaf.offsets
    return (values.round() if leaf.offset and leaf.is_whole else values).astype(leaf.dtype)


def restored_as(wanted: Leaf, stored: Leaf, values: np.ndarray) -> np.ndarray:
    """The values of the leaf `stored`, as a leaf with another offset stores them."""
    if wanted.offset == stored.offset:
        return values
    return (values + (stored.offsets - wanted.offsets)).astype(wanted.stored_dtype)


def _as_batch(path: tuple, leaf: Leaf, values: Any) -> np.ndarray:
    """Copy `values` into a [B, *shape] array of the stored dtype."""
    if leaf.element is not None and getattr(values, "shape", ())[1:] != leaf.shape:
        read = stack if leaf.holds == "items" else read_batch
        values = np.array([pack(path, leaf, own, read) for own in values]).reshape(-1, *leaf.shape)
    try:
        batch = np.array(values)
    except Exception:  # The rows' shapes differ, or one is not numeric.
        batch = np.array(None)
    has_shape = batch.shape[1:] == leaf.shape and batch.ndim
    # This runs at every step, and nearly all observations take one of these two short cuts.
    if (
        has_shape
        and batch.dtype is leaf.stored_dtype
        and (leaf.is_plain_float or batch.dtype.kind != "f")
    ):
        return batch
    if has_shape and batch.dtype is _FLOAT64 and leaf.is_plain_float:
        return _as_floats(path, batch)
    if not has_shape or batch.dtype.kind not in "fiub":
        rows = values if isinstance(values, list | tuple) or batch.ndim else [values]
        batch = np.array([_as_numbers(path, leaf, row) for row in rows]).reshape(-1, *leaf.shape)
        if rows is not values:
            raise _unfit(path, leaf, "is a single value, where a batch is needed")
    if leaf.stored_dtype.kind != "f":
        return _as_whole(path, leaf, batch)
    if leaf.is_whole and batch.dtype != leaf.dtype:
        _check_fits_whole(path, leaf, batch)
    if leaf.stored_dtype == _FLOAT64:
        return batch.astype(_FLOAT64)
    return _as_floats(path, batch - leaf.offsets if leaf.offset else batch)


def _as_floats(path: tuple, batch: np.ndarray) -> np.ndarray:
    try:
        return _RAISING_ON_OVERFLOW.copy().run(batch.astype, _FLOAT32)
    except FloatingPointError:
        finite = batch[np.isfinite(batch)]
        raise CanterError(
            f"An {field_name(path)} holds {finite[np.abs(finite).argmax()]:g}, which is too large "
            "for the float32 that Canter learns in. Limit it in the environment."
        ) from None


def _as_numbers(path: tuple, leaf: Leaf, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
        if array.dtype == object:  # Such as a row of a DataFrame with columns of several types.
            array = np.array([_as_number(item) for item in array.flat]).reshape(array.shape)
    except Exception:
        array = np.array(None)
    if array.dtype.kind not in "fiub":
        raise _unfit(path, leaf, f"is {reprlib.repr(value)}, which is no array of real numbers")
    if array.shape != leaf.shape:
        raise _unfit(path, leaf, f"has shape {array.shape}, where the space has shape {leaf.shape}")
    return array


def _as_number(item: Any) -> float:
    if isinstance(item, str | bytes):
        raise TypeError  # `float` would accept text such as "1.5".
    return float(item)


def _as_whole(path: tuple, leaf: Leaf, batch: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        whole = batch.astype(leaf.stored_dtype)
    if (is_changed := whole != batch).any():
        held = "a choice" if leaf.kind == "choice" else "uint8"
        way_out = "Round it" if leaf.kind == "choice" else "Give whole numbers from 0 to 255"
        raise CanterError(
            f"An {field_name(path)} holds {batch[is_changed][0]:g}, but its space {leaf} is {held} "
            f"and cannot hold that. {way_out}, or declare a Box with dtype=np.float32."
        )
    return whole


def _check_fits_whole(path: tuple, leaf: Leaf, batch: np.ndarray) -> None:
    """For a Box of integers, or a MultiBinary. NaN is left to the checks that name its step."""
    with np.errstate(invalid="ignore"):
        is_changed = (batch.astype(leaf.dtype) != batch) & np.isfinite(batch)
    if is_changed.any():
        raise CanterError(
            f"An {field_name(path)} holds {batch[is_changed][0]:g}, but its space {leaf} is "
            f"{leaf.dtype} and cannot hold that. Round it, or declare a Box with dtype=np.float32."
        )


def _unfit(path: tuple, leaf: Leaf, problem: str) -> CanterError:
    return CanterError(
        f"An {field_name(path)} does not fit the space {leaf}: it {problem}. Make the space and "
        "the observations agree."
    )


def check_observation(space: Space, observation: Leaves) -> None:
    for leaf, values in zip(leaves_of(space), observation, strict=False):
        if leaf.kind == "choice":
            low, high = leaf.bounds
            flat = values.reshape(-1, leaf.size)
            if ((flat < low) | (flat > high)).any():
                raise CanterError(f"The observation {values.squeeze()} is not in {leaf}.")
        elif not np.isfinite(values).all():
            raise CanterError("The observation holds NaN or infinity. Check what produced it.")


def warn_if_far_outside(space: Space, observation: Leaves) -> None:
    """As bytes are where pixels of 0 to 1 were declared. It is too slow for every step."""
    for (path, leaf), stored in zip(walk(space), observation, strict=False):
        if leaf.kind != "box" or leaf.element or not leaf.size:
            continue
        low, high = (np.float64(side).clip(-1e300, 1e300) for side in leaf.bounds)
        values = stored.reshape(-1, leaf.size) + leaf.offsets.ravel()
        distance = np.maximum(low - values, values - high)
        # Padding and blank frames are 0, whatever the bounds.
        if (is_far := (distance > _FAR * (high - low)) & (values != 0) & (high > low)).any():
            warnings.warn(
                f"An {field_name(path)} holds {values[is_far][0]:g}, far outside its space, "
                f"{leaf}. If that is in other units than training had, the policy misreads it.",
                stacklevel=1,
            )


def overflowed(space: Space, observation: Leaves) -> CanterError:
    """The error for an action that came out as NaN, though the observation was finite."""
    sizes = [np.abs(values).max(initial=0) for values in observation[: len(leaves_of(space))]]
    path, _ = list(walk(space))[int(np.argmax(sizes))]
    return CanterError(
        f"The policy's network overflowed on an {field_name(path)} of size {max(sizes):g}, so it "
        "has no action for it. Limit it in the environment, or train with normalize_observations."
    )
