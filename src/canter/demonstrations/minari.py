"""Demonstrations in a Minari dataset, which Minari's own package reads."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from canter.demonstrations.recording import (
    Recording,
    bytes_of,
    check_size,
    fitted,
    fitted_flags,
    fitted_rewards,
)
from canter.envs.contract import Behavior
from canter.errors import CanterError, missing_extra
from canter.policy.arrays import concatenate, take
from canter.policy.spaces import Space, walk


def data_folder(path: Path) -> Path | None:
    """The folder that Minari opens, if `path` is a dataset."""
    places = path / "data", path, path.parent
    is_inside = path.suffix == ".hdf5"
    return next((own for own in places[: 2 + is_inside] if (own / "metadata.json").is_file()), None)


def read_minari(folder: Path, behavior: Behavior) -> Recording:
    try:
        import minari
    except ImportError:
        raise missing_extra("Reading a Minari dataset", "minari") from None
    step_size = bytes_of(behavior.observation_space) + bytes_of(behavior.action_space)
    try:
        metadata = json.loads((folder / "metadata.json").read_bytes())
        if not {"observation_space", "action_space"} <= metadata.keys():
            raise CanterError(  # Minari would import the module that the dataset names.
                "The dataset does not state its spaces, and finding them would run its code. Save "
                "it again with a newer Minari."
            )
        dataset = minari.MinariDataset(folder)
        check_size(dataset.total_steps * step_size)
        episodes, steps = [], 0
        for episode in dataset.iterate_episodes():
            check_size((steps := steps + len(episode)) * step_size)
            episodes += [_recording_of(episode, behavior)] if len(episode) else []
    except (CanterError, MemoryError):
        raise
    except Exception as error:  # Damage can show as nearly any error.
        raise CanterError(f"Minari cannot read the dataset ({error}). Copy it again.") from None
    if not episodes:
        raise CanterError("They have no steps. Record some.")
    return concatenate(episodes)


def _recording_of(episode: Any, behavior: Behavior) -> Recording:
    rows, observed, acted = len(episode), behavior.observation_space, behavior.action_space
    seen = fitted(observed, "observation", _leaves(observed, episode.observations), rows + 1)
    terminated = fitted_flags("terminations", episode.terminations, rows)
    return Recording(
        take(seen, slice(rows)),
        fitted(acted, "action", _leaves(acted, episode.actions), rows),
        take(seen, slice(1, None)),
        terminated,
        terminated | (np.arange(rows) == rows - 1),
        np.ones(rows, bool),
        fitted_rewards(episode.rewards, rows),
    )


def _leaves(space: Space, values: Any) -> list[Any]:
    leaves = []
    for path, _ in walk(space):
        part = values
        for key in path:
            if key not in (
                part if isinstance(part, dict) else range(len(part) * isinstance(part, tuple))
            ):
                raise CanterError(
                    f"They lack the part {key!r} of {space}. Record them in this environment."
                )
            part = part[key]
        leaves.append(part)
    return leaves
