"""A model's own spaces, and how an environment's observations became those."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from canter.envs.spaces import describe
from canter.errors import CanterError
from canter.importers.files.opening import check_size
from canter.importers.files.pickles import NUMPY_NAMES, Call, as_array, as_dtype, read_pickle
from canter.policy.spaces import Leaf, Space, leaves_of, walk

_KINDS = (
    "box.Box",
    "discrete.Discrete",
    "multi_discrete.MultiDiscrete",
    "multi_binary.MultiBinary",
    "dict.Dict",
)
SPACE_NAMES = (
    *(f"{package}.spaces.{kind}" for package in ("gym", "gymnasium") for kind in _KINDS),
    *NUMPY_NAMES,
    *("gym.utils.seeding.RandomNumberGenerator*", "builtins.getattr"),  # Gym 0.22's generator.
)


def read_space(entry: Mapping[str, str], role: str, path: Path) -> tuple[Space, list[tuple]]:
    """The space in an entry of `data`, and the paths of its leaves in the model's own order.

    The text beside the pickle would not do, since it rounds bounds and leaves most of them out.
    """
    content = io.BytesIO(base64.b64decode(entry[":serialized:"]))
    saved = read_pickle(content, SPACE_NAMES, path)
    if not saved.name.endswith(".Dict"):
        return describe(_plain_space(saved, path), role), [()]
    parts = {key: _plain_space(own, path) for key, own in saved.state["spaces"].items()}
    return describe(spaces.Dict(parts), role), [(key,) for key in parts]


def _plain_space(saved: Call, path: Path) -> spaces.Space:
    kind, state = saved.name.rpartition(".")[2], saved.state
    if kind == "Box":
        low, high = as_array(state["low"]), as_array(state["high"])
        dtype: Any = as_dtype(state["dtype"])
        return spaces.Box(low, high, dtype=dtype)
    if kind == "MultiBinary":
        shape = state.get("_shape") or state["shape"]
        check_size(int(np.prod([float(as_array(side)) for side in shape])), path)
        return spaces.MultiBinary([int(as_array(side)) for side in shape])
    if np.any(as_array(state.get("start", 0))):
        raise CanterError(
            f"The model has a {kind} that does not start at 0, which Stable-Baselines3 ignores. "
            "Train it with a space that starts at 0."
        )
    counts = as_array(state["n" if kind == "Discrete" else "nvec"])
    check_size(int(counts.sum(dtype=float)), path)
    return spaces.Discrete(int(counts)) if kind == "Discrete" else spaces.MultiDiscrete(counts)


def is_image(leaf: Leaf) -> bool:
    """By Stable-Baselines3's own rule."""
    return (len(leaf.shape), leaf.dtype, leaf.low, leaf.high) == (3, "uint8", (0,), (255,))


def places_of(saved: Space, given: Space, frames: int) -> dict[tuple, np.ndarray]:
    """For each leaf of the model's observation, `Part.places` in the environment's.

    This follows VecFrameStack and then VecTransposeImage, which a model adds by itself.
    """
    wanted, offered = dict(walk(saved)), dict(walk(given))
    if wanted.keys() != offered.keys():
        wrapper = "FlattenObservation" if () in wanted else "FilterObservation"
        raise _misfit("observations", saved, given, wrapper)
    found = {}
    for path, leaf in offered.items():
        own, stack = wanted[path], np.arange(frames * leaf.size).reshape(frames, *leaf.shape)
        axis = 0 if is_image(leaf) and np.argmin(leaf.shape) == 0 else -1
        places = np.concatenate(stack, axis) if frames > 1 and leaf.shape else stack[0]
        if places.shape != own.shape and is_image(leaf):
            places = places.transpose(2, 0, 1)
        is_alike = own.kind == leaf.kind and (own.kind == "box" or _same_bounds(own, leaf))
        if places.shape != own.shape or not is_alike:
            raise _misfit("observations", saved, given, _likely_wrapper(own, leaf, frames))
        found[path] = places
    return found


def check_actions(saved: Space, given: Space) -> None:
    (own,), (leaf, *others) = leaves_of(saved), leaves_of(given)
    if others or (own.kind, own.shape) != (leaf.kind, leaf.shape):
        raise _misfit("actions", saved, given, None)
    if not _same_bounds(own, leaf):
        raise _misfit("actions", saved, given, "RescaleAction" if own.kind == "box" else None)


def _same_bounds(first: Leaf, second: Leaf) -> bool:
    return first.size == second.size and np.allclose(first.bounds, second.bounds, 1e-6, 0)


def _likely_wrapper(own: Leaf, leaf: Leaf, frames: int) -> str | None:
    if own.size == frames * (leaf.size + 1):
        return "TimeFeatureWrapper"
    if own.shape[-2:] == (84, 84) and leaf.shape == (210, 160, 3):
        return "AtariWrapper"
    if own.size > leaf.size and own.size % leaf.size == 0:
        return f"VecFrameStack, for which you give --frame-stack {own.size // leaf.size}"
    return "FlattenObservation" if len(own.shape) == 1 != len(leaf.shape) else None


def _misfit(role: str, saved: Space, given: Space, wrapper: str | None) -> CanterError:
    return CanterError(
        f"The model has {role} in {saved}, but the environment has {given}. "
        + (f"It may have been trained with {wrapper}. " if wrapper else "")
        + "Give the environment as the model had it. For wrappers, name a function that applies "
        "them, as in --env my_env.py:make."
    )
