"""Demonstrations as NumPy's .npz: named arrays with a row for each step."""

import math
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from canter.demonstrations.recording import (
    Recording,
    check_size,
    fitted,
    fitted_flags,
    fitted_rewards,
)
from canter.envs.contract import Behavior
from canter.errors import CanterError
from canter.policy.masks import mask_size
from canter.policy.spaces import Leaf, Leaves, Space, walk
from canter.system.console import Warn
from canter.system.files import replacing

_OTHER_ENDINGS = ("done", "termin", "trunc", "timeout", "episode_start")


def read_npz(path: Path, behavior: Behavior, warn: Warn) -> Recording:
    arrays = _arrays_in(path)
    observed, acted = behavior.observation_space, behavior.action_space
    first = _take(dict(arrays), "actions", acted)[0]
    if not (rows := len(first) if first.ndim else 0):
        raise CanterError("They have no steps. Record some.")
    action = fitted(acted, "action", _take(arrays, "actions", acted), rows)
    observation = fitted(observed, "observation", _take(arrays, "observations", observed), rows)
    _refuse_other_endings(arrays)
    terminated, truncated = (
        fitted_flags(name, arrays.pop(name, np.zeros(rows)), rows)
        for name in ("terminations", "truncations")
    )
    ended = terminated | truncated | (np.arange(rows) == rows - 1)
    is_whole = np.full(rows, "rewards" in arrays)
    reward = fitted_rewards(arrays.pop("rewards", np.zeros(rows)), rows)
    if any(name.startswith("next_observations") for name in arrays):
        reached = _take(arrays, "next_observations", observed)
        after = fitted(observed, "next observation", reached, rows)
    else:
        after = tuple(leaf[np.arange(rows) + ~ended] for leaf in observation)
        is_whole &= terminated | ~ended
    mask = None
    if "action_masks" in arrays and (size := mask_size(acted)):
        flags = Leaf("choice", (size,), "bool", (0,), (1,))
        mask = fitted(flags, "action mask", [arrays.pop("action_masks")], rows)[0] > 0
    ignored = tuple(f"observations.{key}" for key in getattr(observed, "ignored", ()))
    if unread := [name for name in arrays if not name.removeprefix("next_").startswith(ignored)]:
        warn(
            f"{path} has {', '.join(unread)}, which Canter does not read. It reads observations, "
            "actions, rewards, terminations, truncations, next_observations and action_masks."
        )
    return Recording(observation, action, after, terminated, ended, is_whole, reward, mask)


def write_npz(path: Path, behavior: Behavior, steps: Recording) -> None:
    observed = behavior.observation_space
    arrays = {
        **_named("observations", observed, steps.observation),
        **_named("actions", behavior.action_space, steps.action),
        "rewards": steps.reward,
        "terminations": steps.terminated,
        "truncations": steps.ended & ~steps.terminated,
        **_named("next_observations", observed, steps.next_observation),
        **({} if steps.mask is None else {"action_masks": steps.mask}),
    }
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def _refuse_other_endings(arrays: Mapping[str, np.ndarray]) -> None:
    """Left unread, they would join all the episodes into one."""
    others = [name for name in arrays if name.startswith(_OTHER_ENDINGS)]
    if others and not arrays.keys() & {"terminations", "truncations"}:
        raise CanterError(
            f"They mark the ends of episodes with {', '.join(others)}. Save real ends as "
            "terminations, and time limits as truncations."
        )


def _names(role: str, space: Space) -> list[str]:
    """A part of a Dict or a Tuple is named by its path, such as "observations.arm.0"."""
    return [".".join([role, *map(str, path)]) for path, _ in walk(space)]


def _named(role: str, space: Space, leaves: Leaves) -> Mapping[str, np.ndarray]:
    return dict(zip(_names(role, space), leaves, strict=True))


def _take(arrays: dict[str, np.ndarray], role: str, space: Space) -> list[np.ndarray]:
    names = _names(role, space)
    if len(names) == 1 and role in arrays:
        names = [role]
    for name in (name for name in names if name not in arrays):
        raise CanterError(
            f"They have no array called {name}, but only {', '.join(arrays) or 'none'}. "
            "Save it under that name."
        )
    return [arrays.pop(name) for name in names]


def _arrays_in(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if name.endswith(".npy")]
            check_size(sum(_declared_size(archive, name) for name in names))
        with np.load(path, allow_pickle=False) as file:
            return {name.removesuffix(".npy"): file[name] for name in names}
    except (CanterError, MemoryError):
        raise
    except Exception as error:  # Damage can show as nearly any error.
        raise CanterError(
            f"The file is cut short, damaged or no .npz ({error}). Copy or record it again."
        ) from None


def _declared_size(archive: zipfile.ZipFile, name: str) -> int:
    """NumPy sets aside as much memory as an array's header says, before it reads the array."""
    with archive.open(name) as file:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read = (
            np.lib.format.read_array_header_1_0
            if is_first_version
            else np.lib.format.read_array_header_2_0
        )
        shape, _, dtype = read(file)
    if dtype.hasobject:
        raise CanterError(
            f"Their {name.removesuffix('.npy')} holds Python objects, which Canter does not "
            "unpickle. Save numbers alone, with an array for each key, such as observations.goal."
        )
    return math.prod(shape) * max(dtype.itemsize, 4 if dtype != np.uint8 else 1)
