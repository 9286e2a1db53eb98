"""A model's own spaces, and how an environment's observations became those."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from canter.envs.spaces import describe
from canter.errors import CanterError
from canter.importers.files.opening import check_count
from canter.importers.files.pickles import NUMPY_NAMES, Call, as_array, as_dtype
from canter.importers.stable_baselines.attributes import Attributes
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


def read_space(data: Attributes, role: str, path: Path) -> tuple[Space, list[tuple]]:
    """The model's space, and the paths of its leaves in the model's own order.

    The text beside the pickle would not do, since it rounds bounds and leaves most of them out.
    """
    saved = data.pickled(f"{role}_space", SPACE_NAMES)
    parts = saved.state["spaces"] if saved.name.endswith(".Dict") else {None: saved}
    check_count(sum(map(_numbers_in, parts.values())), path)
    made: dict[Any, spaces.Space] = {key: _plain_space(own) for key, own in parts.items()}
    if None in made:
        return describe(made[None], role), [()]
    return describe(spaces.Dict(made), role), [(key,) for key in made]


def _shape_of(saved: Call) -> list[int]:
    return [int(as_array(side)) for side in saved.state.get("_shape") or saved.state["shape"]]


def _numbers_in(saved: Call) -> float:
    if saved.name.endswith("Discrete"):
        return float(_counts_of(saved).sum(dtype=float))
    is_box = saved.name.endswith(".Box")
    return as_array(saved.state["low"]).size if is_box else math.prod(map(float, _shape_of(saved)))


def _counts_of(saved: Call) -> np.ndarray:
    return as_array(saved.state["nvec" if "Multi" in saved.name else "n"])


def _plain_space(saved: Call) -> spaces.Space:
    kind, state = saved.name.rpartition(".")[2], saved.state
    if kind == "Box":
        dtype: Any = as_dtype(state["dtype"])
        return spaces.Box(as_array(state["low"]), as_array(state["high"]), dtype=dtype)
    if kind == "MultiBinary":
        return spaces.MultiBinary(_shape_of(saved))
    if np.any(as_array(state.get("start", 0))):
        raise CanterError(
            f"The model has a {kind} that does not start at 0, which Stable-Baselines3 ignores. "
            "Train it with a space that starts at 0."
        )
    counts = _counts_of(saved)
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
        own = wanted[path]
        is_alike = own.kind == leaf.kind and (own.kind == "box" or _same_bounds(own, leaf))
        forms = _forms(leaf, frames) if is_alike and own.size == frames * leaf.size else ()
        if (places := next((form for form in forms if form.shape == own.shape), None)) is None:
            raise _misfit("observations", saved, given, _likely_wrapper(own, leaf, frames))
        found[path] = places
    return found


def _forms(leaf: Leaf, frames: int) -> Iterator[np.ndarray]:
    """The ways in which a leaf can reach a model, the usual ones first."""
    stack = np.arange(frames * leaf.size).reshape(frames, *leaf.shape)
    for axis in (0, -1) if is_image(leaf) and np.argmin(leaf.shape) == 0 else (-1, 0):
        yield (places := np.concatenate(stack, axis) if leaf.shape else stack[0])
        if is_image(leaf):
            yield places.transpose(2, 0, 1)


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
    if own.size not in (leaf.size, frames * leaf.size) and own.size % leaf.size == 0:
        return f"VecFrameStack, for which you give --frame-stack {own.size // leaf.size}"
    return "FlattenObservation" if len(own.shape) == 1 != len(leaf.shape) else None


def _misfit(role: str, saved: Space, given: Space, wrapper: str | None) -> CanterError:
    return CanterError(
        f"The model has {role} in {saved}, but the environment has {given}. "
        + (f"It may have been trained with {wrapper}. " if wrapper else "")
        + "Give the environment as the model had it. For wrappers, name a function that applies "
        "them, as in --env my_env.py:make."
    )
