"""Catches numbers from an environment that would ruin the weights, before they reach them."""

import functools
from typing import NamedTuple

import numpy as np

from canter.errors import CanterError
from canter.policy.arrays import Array
from canter.policy.spaces import Leaf, Leaves, Space, field_name, walk
from canter.system.console import Warn

_LARGEST, _LARGEST_EXACT = 3e38, 2**24  # The largest value and exact integer in float32.


class Fault(NamedTuple):
    row: int
    description: str

    def error(self, who: str, step: int) -> CanterError:
        """`who` names the agent. `step` counts that agent's steps, and 0 is its first reset."""
        return CanterError(
            f"{who} returned {self.description} at its step {step}. Nothing was learned from it. "
            "Fix the environment, or end its episode before that can happen."
        )


def find_fault(space: Space, observation: Leaves, reward: np.ndarray | None = None) -> Fault | None:
    """The earliest row that holds NaN, infinity or a choice outside its space."""
    faults = [] if reward is None else [_first_fault("reward", reward, np.abs(reward) < _LARGEST)]
    for (path, leaf), values in zip(walk(space), observation, strict=False):
        if leaf.kind == "choice":
            field = f"{field_name(path)}, which is {leaf},"
            faults.append(_first_fault(field, values, within_bounds(leaf, values)))
        elif values.dtype.kind == "f":
            faults.append(_first_fault(field_name(path), values, np.isfinite(values)))
    return min(filter(None, faults), default=None)


def within_bounds(leaf: Leaf, values: Array) -> Array:
    """Whether each element lies within the leaf's bounds."""
    low, high = _limits(leaf)
    return (values >= low) & (values <= high)


@functools.lru_cache(maxsize=256)
def _limits(leaf: Leaf) -> tuple[np.ndarray, np.ndarray]:
    """The leaf's low and high. A Box gets some slack, since its bounds are often rounded."""
    sides = (side.reshape(leaf.shape) - leaf.offsets for side in leaf.bounds)
    low, high = (np.clip(side, -_LARGEST, _LARGEST) for side in sides)
    if leaf.kind == "choice":
        return low.astype(np.int32), high.astype(np.int32)
    low, high = low - 1e-4 * (1 + np.abs(low)), high + 1e-4 * (1 + np.abs(high))
    # A bound of the largest float32 is no bound at all.
    low, high = np.where(low < -_LARGEST, -np.inf, low), np.where(high > _LARGEST, np.inf, high)
    return low.astype(np.float32), high.astype(np.float32)


class BoundsWatch:
    """Warns once of observations outside the bounds that their space declares, and once of
    observations that float32 rounds too coarsely."""

    def __init__(self, warn: Warn) -> None:
        self._warn: Warn | None = warn
        self._warn_of_rounding: Warn | None = warn

    def check(self, space: Space, observation: Leaves) -> None:
        for (path, leaf), values in zip(walk(space), observation, strict=False):
            fills_its_dtype = leaf.dtype == "uint8" and (leaf.low, leaf.high) == ((0,), (255,))
            if self._warn and not fills_its_dtype and not within_bounds(leaf, values).all():
                self.report(path, leaf)
            if self._warn_of_rounding and (size := _coarsely_rounded(leaf, values)):
                self._warn_of_rounding(
                    f"An {field_name(path)} reaches {size:g}. Canter holds it as float32, which "
                    f"rounds it to a multiple of {np.spacing(size):g}. If smaller changes matter, "
                    "subtract an offset in the environment."
                )
                self._warn_of_rounding = None

    def report(self, path: tuple, leaf: Leaf) -> None:
        if self._warn:
            self._warn(
                f"An {field_name(path)} lies outside the bounds of its space, {leaf}. Training "
                "goes on with it as it is. Widen the bounds, or check the environment."
            )
        self._warn = None


def _coarsely_rounded(leaf: Leaf, values: np.ndarray) -> np.float32 | None:
    """The size of the largest value that float32 rounds harmfully, or None. That is an integer
    above 2²⁴, or a number such as a timestamp, whose changes are tiny beside its size."""
    if leaf.kind != "box" or leaf.dtype[-2:] not in ("32", "64") or leaf.dtype == "float32":
        return None
    if max(values.max(), -values.min()) <= _LARGEST_EXACT:
        return None
    sizes = np.abs(values).reshape(-1, leaf.size)
    most = sizes.max(axis=0)
    is_lost = most > _LARGEST_EXACT
    if leaf.dtype == "float64":
        is_lost &= most - sizes.min(axis=0) < 1e-5 * most
    return most[is_lost].max() if is_lost.any() else None


def _first_fault(field: str, values: np.ndarray, is_valid: np.ndarray) -> Fault | None:
    if is_valid.all():
        return None
    place = tuple(np.argwhere(~is_valid)[0])
    spelled = {"nan": "NaN", "inf": "infinity", "-inf": "-infinity"}.get(str(values[place]))
    return Fault(int(place[0]), f"{spelled or values[place]} in its {field}")
