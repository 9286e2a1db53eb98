"""Demonstrations in a Minari dataset, which Minari's own package reads."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from canter.demonstrations.declared import check_space, check_task
from canter.demonstrations.memory import Budget
from canter.demonstrations.minari_storage import episodes_in, is_jpeg, measure, metadata_in
from canter.demonstrations.recording import (
    Recording,
    fitted,
    fitted_flags,
    fitted_masks,
    fitted_rewards,
)
from canter.envs.contract import Behavior
from canter.errors import CanterError
from canter.policy.arrays import concatenate, take
from canter.policy.masks import MASK_KEY, mask_size
from canter.policy.spaces import Group, Space, field_name, split, walk

_MASK_KEYS = MASK_KEY, "action_masks"
_SMALLEST_JPEG = 32  # Minari leaves pictures with a shorter side as they are.
_EPISODE_BYTES = 2_000  # Python's objects around an episode's arrays.


def read_minari(
    folder: Path, behavior: Behavior, budget: Budget, spec: EnvSpec | None = None
) -> Recording:
    try:
        episodes = list(_recordings_in(folder, behavior, budget, spec))
    except (CanterError, MemoryError):
        raise
    except Exception as error:  # Damage can show as nearly any error.
        cause = f"{type(error).__name__}: {error}"
        raise CanterError(f"Minari cannot read the dataset ({cause}). Copy it again.") from None
    if not episodes:
        raise CanterError("They have no steps. Record some.")
    if len({episode.mask is None for episode in episodes}) > 1:
        raise CanterError("Only some of their episodes have action masks. Record masks in all.")
    return concatenate(episodes)


def _recordings_in(
    folder: Path, behavior: Behavior, budget: Budget, spec: EnvSpec | None
) -> Iterator[Recording]:
    metadata, observed = metadata_in(folder), behavior.observation_space
    roles = {"observation": observed, "action": behavior.action_space}
    for role, space in roles.items():
        check_space(metadata[f"{role}_space"], space, role)
    check_task(metadata, spec)
    if not metadata["total_episodes"]:
        return
    stored = measure(folder, metadata)
    for role, space in roles.items():
        _refuse_jpeg(folder, metadata, role, space)
    # Minari copies an episode as it decodes it.
    reading = 3 * max(episode.size for episode in stored) + _EPISODE_BYTES * len(stored)
    width = sum(episode.seen for episode in stored) // max(1, metadata["total_steps"])
    budget.spend(metadata["total_steps"], width, reading)
    for episode in episodes_in(folder, metadata, getattr(observed, "ignored", ())):
        try:
            yield from [_recording_of(episode, behavior)] if len(episode) else []
        except CanterError as error:
            raise CanterError(f"Episode {episode.id} does not fit. {error}") from None


def _refuse_jpeg(folder: Path, metadata: dict[str, Any], role: str, space: Space) -> None:
    """What is left cannot show what was lost: a grid's small codes vanish without a trace, and so
    does a faint mark in a camera's picture."""
    for path, leaf in walk(space):
        is_large = len(leaf.shape) > 1 and min(leaf.shape[:2]) >= _SMALLEST_JPEG
        if is_large and is_jpeg(folder, metadata, f"{role}s", path):
            raise CanterError(
                f"Minari stored their {field_name(path, role)} as JPEG, which changes values and "
                "wipes out small ones. Record them with jpeg_encoding=False. If they are a "
                "camera's pictures and can stand the loss, copy the dataset with that option, as "
                "docs/reference/data-formats.md shows."
            )


def _recording_of(episode: Any, behavior: Behavior) -> Recording:
    rows, observed, acted = len(episode), behavior.observation_space, behavior.action_space
    seen = fitted(observed, "observation", split(observed, episode.observations), rows + 1)
    terminated = fitted_flags("terminations", episode.terminations, rows)
    truncated = fitted_flags("truncations", episode.truncations, rows)
    is_last, masks = np.arange(rows) == rows - 1, _masks(acted, episode.infos or {}, rows + 1)
    return Recording(
        take(seen, slice(rows)),
        fitted(acted, "action", split(acted, episode.actions, "action"), rows),
        take(seen, slice(1, None)),
        terminated,
        terminated | truncated | is_last,
        terminated | ~truncated | is_last,  # After an earlier cut, the next row may be a reset.
        fitted_rewards(episode.rewards, rows),
        *(() if masks is None else (masks[:-1], masks[1:])),
    )


def _masks(space: Space, infos: Mapping[str, Any], rows: int) -> np.ndarray | None:
    if not mask_size(space):
        return None
    found = {MASK_KEY: infos[MASK_KEY]} if MASK_KEY in infos else dict(_masks_in(infos, "info"))
    if len(found) > 1:
        raise CanterError(
            f'Its masks could be {" or ".join(found)}. Record the right one as info["{MASK_KEY}"].'
        )
    if not found:
        return None
    return fitted_masks(space, "action mask", _flat(space, found.popitem()[1], rows), rows)


def _masks_in(infos: Mapping[str, Any], place: str) -> Iterator[tuple[str, Any]]:
    """A callback may have put what `action_masks()` gave anywhere."""
    for key, value in infos.items():
        if key in _MASK_KEYS:
            yield f"{place}[{key!r}]", value
        elif isinstance(value, Mapping):
            yield from _masks_in(value, f"{place}[{key!r}]")


def _flat(space: Space | None, mask: Any, rows: int) -> np.ndarray:
    """[rows, values], from masks that are flat or nested as the action is."""
    if not isinstance(mask, Mapping):
        if np.shape(mask)[:1] != (rows,):
            raise CanterError(
                f"It has {rows:,} observations, but its action masks have the shape "
                f"{np.shape(mask)}. Record a mask with each, from the reset on."
            )
        return np.reshape(mask, (rows, -1))
    # Minari hands a tuple back as a dict, whose keys are "_index_0" or "0".
    parts = {key.removeprefix("_index_"): value for key, value in mask.items()}
    if not isinstance(space, Group):
        return np.hstack([_flat(None, parts[str(index)], rows) for index in range(len(parts))])
    if unknown := parts.keys() - set(map(str, space.keys)):
        raise CanterError(f"Its action mask has {unknown}, which is not in {space}. Remove that.")
    return np.hstack(
        [
            _flat(part, parts.get(str(key), np.ones((rows, mask_size(part)), bool)), rows)
            for key, part in zip(space.keys, space.parts, strict=True)
        ]
    )
