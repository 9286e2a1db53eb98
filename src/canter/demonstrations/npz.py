"""Demonstrations as NumPy's .npz: named arrays with a row for each step."""

import math
import zipfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from canter.demonstrations.memory import Budget
from canter.demonstrations.recording import (
    Recording,
    fitted,
    fitted_flags,
    fitted_masks,
    fitted_rewards,
)
from canter.envs.contract import Behavior
from canter.errors import CanterError, suggest
from canter.policy.masks import mask_size
from canter.policy.spaces import Leaves, Space, leaves_of, walk
from canter.system.files import replacing

_ENDINGS, _MASKS = ("terminations", "truncations"), ("action_masks", "next_action_masks")
_OTHER_ENDINGS = ("done", "termin", "trunc", "timeout", "episode_start")

Header = tuple[tuple[int, ...], np.dtype]


def read_npz(path: Path, behavior: Behavior, budget: Budget, time_limit: int | None) -> Recording:
    observed, acted = behavior.observation_space, behavior.action_space
    arrays, rows = _arrays_in(path, behavior, budget)
    action = fitted(acted, "action", _take(arrays, "actions", acted), rows)
    observation = fitted(observed, "observation", _take(arrays, "observations", observed), rows)
    terminated, truncated = (
        fitted_flags(name, arrays.pop(name, np.zeros(rows, bool)), rows) for name in _ENDINGS
    )
    ended = terminated | truncated | (np.arange(rows) == rows - 1)
    is_whole = np.full(rows, "rewards" in arrays)
    reward = fitted_rewards(arrays.pop("rewards", np.zeros(rows, np.float32)), rows)
    if any(name.startswith("next_observations") for name in arrays):
        reached = _take(arrays, "next_observations", observed)
        after = fitted(observed, "next observation", reached, rows)
        ended[:-1] |= _breaks(observed, observation, after)
    else:
        after = tuple(leaf[np.arange(rows) + ~ended] for leaf in observation)
        is_whole &= terminated | ~ended
    ends_matter = is_whole.any() or budget.looks_back  # Otherwise each step is cloned by itself.
    if ends_matter and time_limit and rows > time_limit and not ended[:-1].any():
        raise CanterError(
            f"They mark no episode's end in {rows:,} steps, and the environment's episodes last at "
            f"most {time_limit:,}. Save real ends as terminations, and time limits as truncations."
        )
    masks = (
        fitted_masks(acted, name, arrays.pop(name), rows) if name in arrays else None
        for name in _MASKS
    )
    return Recording(observation, action, after, terminated, ended, is_whole, reward, *masks)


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
        **({} if steps.next_mask is None else {"next_action_masks": steps.next_mask}),
    }
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def headers_in(path: Path) -> dict[str, Header]:
    with _reporting_damage(), zipfile.ZipFile(path) as archive:
        return {name.removesuffix(".npy"): _header(archive, name) for name in archive.namelist()}


def _breaks(space: Space, observation: Leaves, after: Leaves) -> np.ndarray:
    """[N - 1]: where the next row is not what a step led to, and so starts another episode."""
    found = np.zeros(len(observation[0]) - 1, bool)
    for leaf, now, then in zip(leaves_of(space), observation, after, strict=True):
        if now.dtype != then.dtype:
            now, then = (own.astype(leaf.stored_dtype, copy=False) for own in (now, then))
        found |= (now[1:] != then[:-1]).any(axis=tuple(range(1, now.ndim)))
    return found


def _names(role: str, space: Space) -> list[str]:
    """A part of a Dict or a Tuple is named by its path, such as "observations.arm.0"."""
    names = [".".join([role, *map(str, path)]) for path, _ in walk(space)]
    if twice := [name for at, name in enumerate(names) if name in names[:at]]:
        raise CanterError(
            f"Two parts of the {role} would both be saved as {twice[0]}. Rename the key that has a "
            "full stop in it."
        )
    return names


def _named(role: str, space: Space, leaves: Leaves) -> Mapping[str, np.ndarray]:
    return dict(zip(_names(role, space), leaves, strict=True))


def _names_among(held: Collection[str], role: str, space: Space) -> list[str]:
    names = _names(role, space)
    if len(names) == 1 and role in held:
        return [role]
    for name in (name for name in names if name not in held):
        raise CanterError(
            f"They have no array called {name}, but only {', '.join(held) or 'none'}. "
            "Save it under that name."
        )
    return names


def _take(arrays: dict[str, np.ndarray], role: str, space: Space) -> list[np.ndarray]:
    return [arrays.pop(name) for name in _names_among(arrays, role, space)]


def _arrays_in(path: Path, behavior: Behavior, budget: Budget) -> tuple[dict[str, np.ndarray], int]:
    """And the number of steps. NumPy sets aside as much memory as an array's header says, so the
    headers are read first."""
    observed, acted = behavior.observation_space, behavior.action_space
    with _reporting_damage(), zipfile.ZipFile(path) as archive:
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        held = [name for name in members if not _is_ignored(name, observed)]
        headers = {name: _header(archive, members[name]) for name in held}
        first = _names_among(held, "actions", acted)[0]
        seen = _names_among(held, "observations", observed)
        _refuse_unknown(held, behavior)
        if not (rows := next(iter(headers[first][0]), 0)):
            raise CanterError("They have no steps. Record some.")
        sizes = {name: math.prod(shape) * kind.itemsize for name, (shape, kind) in headers.items()}
        budget.spend(rows, sum(sizes[name] for name in seen) // rows, sum(sizes.values()))
        return {name: _array(archive, members[name]) for name in held}, rows


def _is_ignored(name: str, space: Space) -> bool:
    name = name.removeprefix("next_") + "."
    return any(name.startswith(f"observations.{key}.") for key in getattr(space, "ignored", ()))


def _refuse_unknown(held: Collection[str], behavior: Behavior) -> None:
    """Left unread, a misspelt name would lose the rewards, or join all the episodes into one."""
    observed, acted = behavior.observation_space, behavior.action_space
    known = ["rewards", *_ENDINGS, *_names_among(held, "actions", acted)]
    known += _names_among(held, "observations", observed)
    has_next = "next_observations" in held and len(leaves_of(observed)) == 1
    known += ["next_observations"] if has_next else _names("next_observations", observed)
    known += _MASKS[: 1 + (_MASKS[0] in held)] if mask_size(acted) else ()
    unknown = [name for name in held if name not in known]
    if others := [name for name in unknown if name.startswith(_OTHER_ENDINGS)]:
        raise CanterError(
            f"They mark the ends of episodes with {', '.join(others)}. Save real ends as "
            "terminations, and time limits as truncations, and leave out the rest."
        )
    if unknown:
        raise CanterError(
            f"They have {', '.join(unknown)}, which Canter does not read."
            f"{suggest(unknown[0], set(known) - set(held))} Rename that or leave it out. For this "
            f"environment, a file can have {', '.join(sorted(known))}."
        )


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except (CanterError, MemoryError, PermissionError):
        raise
    except Exception as error:  # Damage can show as nearly any error.
        raise CanterError(
            f"The file is cut short, damaged or no .npz ({error}). Copy or record it again."
        ) from None


def _header(archive: zipfile.ZipFile, name: str) -> Header:
    with archive.open(name) as file:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read = (
            np.lib.format.read_array_header_1_0
            if is_first_version
            else np.lib.format.read_array_header_2_0
        )
        shape, _, dtype = read(file)
    if min(shape, default=0) < 0:
        raise ValueError(f"{name} has the shape {shape}")
    if dtype.hasobject:
        raise CanterError(
            f"Their {name.removesuffix('.npy')} holds Python objects, which Canter does not "
            "unpickle. Save numbers alone, with an array for each key, such as observations.goal."
        )
    return shape, dtype


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
        if file.read(1):  # The checksum is only compared at the end.
            raise ValueError(f"{name} is longer than its header says")
    return array
