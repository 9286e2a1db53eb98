"""Catches numbers from an environment that would ruin the weights, before they reach them."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from canter.errors import CanterError
from canter.policy.arrays import Array
from canter.policy.spaces import Leaf, Leaves, Space, walk

Warn = Callable[[str], None]
_LARGEST = 3e38  # Of float32.


class Fault(NamedTuple):
    row: int
    description: str

    def error(self, who: str, step: int) -> CanterError:
        """`step` counts that agent's own steps; 0 is its first reset."""
        return CanterError(
            f"{who} returned {self.description} at its step {step}. Nothing was learned from it. "
            "Fix the environment, or end its episode before that can happen."
        )


def field_name(path: tuple) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


def find_fault(space: Space, observation: Leaves, reward: np.ndarray | None = None) -> Fault | None:
    """The earliest row that holds NaN, infinity or a choice outside its space."""
    faults = [] if reward is None else [_first("reward", reward, np.abs(reward) < _LARGEST)]
    for (path, leaf), values in zip(walk(space), observation, strict=False):
        if leaf.kind == "choice":
            field = f"{field_name(path)}, which is {leaf},"
            faults.append(_first(field, values, within_bounds(leaf, values)))
        elif values.dtype.kind == "f":
            faults.append(_first(field_name(path), values, np.isfinite(values)))
    return min(filter(None, faults), default=None)


def within_bounds(leaf: Leaf, values: Array) -> Array:
    """For each element."""
    low, high = _limits(leaf)
    return (values >= low) & (values <= high)


@functools.lru_cache(maxsize=256)
def _limits(leaf: Leaf) -> tuple[np.ndarray, np.ndarray]:
    """Numbers get some slack, since bounds are often rounded."""
    low, high = (np.clip(side, -_LARGEST, _LARGEST).reshape(leaf.shape) for side in leaf.bounds)
    if leaf.kind == "box":
        low, high = low - 1e-4 * (1 + np.abs(low)), high + 1e-4 * (1 + np.abs(high))
    return low.astype(np.float32), high.astype(np.float32)


class BoundsWatch:
    """Warns once of observations outside the bounds that their space declares."""

    def __init__(self, warn: Warn) -> None:
        self._warn: Warn | None = warn

    def look_at(self, space: Space, observation: Leaves) -> None:
        for (path, leaf), values in zip(walk(space), observation, strict=False):
            fills_its_dtype = leaf.dtype == "uint8" and (leaf.low, leaf.high) == ((0,), (255,))
            if self._warn and not fills_its_dtype and not within_bounds(leaf, values).all():
                self.report(path, leaf)

    def report(self, path: tuple, leaf: Leaf) -> None:
        if self._warn:
            self._warn(
                f"An {field_name(path)} lies outside the bounds of its space, {leaf}. Training "
                "goes on with it as it is. Widen the bounds, or check the environment."
            )
        self._warn = None


def _first(field: str, values: np.ndarray, sound: np.ndarray) -> Fault | None:
    if sound.all():
        return None
    place = tuple(np.argwhere(~sound)[0])
    spelled = {"nan": "NaN", "inf": "infinity", "-inf": "-infinity"}.get(str(values[place]))
    return Fault(int(place[0]), f"{spelled or values[place]} in its {field}")
