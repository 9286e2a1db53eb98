"""From a path to demonstrations in the form that a policy learns from."""

from pathlib import Path

import numpy as np

from canter.collect.transitions import Demonstrations, Transitions
from canter.demonstrations.minari import data_folder, read_minari
from canter.demonstrations.npz import read_npz
from canter.demonstrations.recording import Recording, check_size
from canter.envs.contract import Behavior
from canter.envs.unity.api import require_unity_extra
from canter.errors import CanterError
from canter.policy.actions import ActionWriter
from canter.policy.architecture import Architecture
from canter.policy.arrays import concatenate
from canter.policy.masks import mask_size
from canter.policy.spaces import Leaves, Space, field_name, walk
from canter.system.console import Warn


def read_demonstrations(
    location: str, behavior: Behavior, architecture: Architecture, warn: Warn
) -> Demonstrations:
    steps = read_recording(location, behavior, architecture.frame_stack, warn)
    _warn_of_strays(behavior.observation_space, steps.observation, warn)
    return _for_policy(steps, architecture, warn)


def read_recording(location: str, behavior: Behavior, frame_stack: int, warn: Warn) -> Recording:
    parts, size = [], 0
    for path in files_in(location):
        try:
            parts.append(_with_mask(_read(path, behavior, warn), behavior))
            size += sum(leaf.nbytes for leaf in parts[-1].observation) * frame_stack
            check_size(size)
        except CanterError as error:
            raise CanterError(f"Cannot use the demonstrations in {path}. {error}") from None
        except OSError as error:
            raise CanterError(f"Cannot read {path}: {error.strerror}.") from None
    return concatenate(parts)


def files_in(location: str) -> list[Path]:
    """The files to read, or the one Minari dataset."""
    path = Path(location).expanduser()
    if not path.exists():
        raise CanterError(
            f"There are no demonstrations at {path}. Give an .npz or .demo file, a folder of "
            "those, or the folder of a Minari dataset, such as ~/.minari/datasets/ID."
        )
    if data_folder(path) or not path.is_dir():
        return [path]
    files = sorted(file for file in path.glob("[!.]*") if file.suffix.lower() in (".demo", ".npz"))
    if not files:
        raise CanterError(f"{path} has no .npz or .demo files, and is no Minari dataset.")
    return files


def _read(path: Path, behavior: Behavior, warn: Warn) -> Recording:
    if folder := data_folder(path):
        return read_minari(folder, behavior)
    if path.suffix.lower() == ".npz":
        return read_npz(path, behavior, warn)
    if path.suffix.lower() != ".demo":
        raise CanterError("Canter reads .npz files, .demo files and Minari datasets. Convert it.")
    require_unity_extra()
    from canter.demonstrations.unity import read_demo

    return read_demo(path, behavior)


def _with_mask(steps: Recording, behavior: Behavior) -> Recording:
    """Exactly if the environment has masks. Where none was recorded, everything is allowed."""
    if not behavior.separate_mask or steps.mask is not None:
        return steps if behavior.separate_mask else steps._replace(mask=None)
    return steps._replace(mask=np.ones((len(steps.ended), mask_size(behavior.action_space)), bool))


def _warn_of_strays(space: Space, observation: Leaves, warn: Warn) -> None:
    """Environments often pass their own bounds by a little, so only a wide miss is a sign."""
    for (path, leaf), values in zip(walk(space), observation, strict=True):
        (low, high), rows = leaf.bounds, values.reshape(len(values), -1)
        room = (high - low) / 2
        if (rows.min(axis=0) < low - room).any() or (rows.max(axis=0) > high + room).any():
            warn(
                f"The demonstrated {field_name(path, 'observation')} runs from {rows.min():g} to "
                f"{rows.max():g}, far outside its bounds. Check that it is in the environment's "
                "own units."
            )


def _for_policy(steps: Recording, architecture: Architecture, warn: Warn) -> Demonstrations:
    rows, is_first = np.arange(len(steps.ended)), np.roll(steps.ended, 1)
    observation, after = steps.observation, steps.next_observation
    if (depth := architecture.frame_stack) > 1:
        first = np.maximum.accumulate(np.where(is_first, rows, 0))
        frames = np.maximum(rows[:, None] + np.arange(1 - depth, 1), first[:, None])
        observation = tuple(leaf[frames] for leaf in observation)
        pairs = zip(observation, after, strict=True)
        after = tuple(np.concatenate([old[:, 1:], new[:, None]], axis=1) for old, new in pairs)
    sample = _samples(architecture.actions, steps.action, warn)
    if steps.mask is not None:
        observation = (*observation, steps.mask)
        after = (*after, steps.mask[rows + ~steps.ended] | steps.ended[:, None])
    _check_allowed(architecture, observation, sample)
    state = None
    if architecture.memory:  # It has the last action. The cell's part is worked out as it learns.
        cells = np.zeros((len(rows), architecture.memory_size), np.float32)
        state = architecture.recurrent_state(cells, np.roll(sample, 1, axis=0)) * ~is_first[:, None]
    ends = steps.terminated, steps.ended & ~steps.terminated
    found = Transitions(
        observation, sample, None, steps.reward, after, *ends, recurrent_state=state
    )
    return Demonstrations(found, steps.is_whole)


def _samples(actions: ActionWriter, leaves: Leaves, warn: Warn) -> np.ndarray:
    """The inverse of `ActionWriter.write`."""
    sample, outside = np.zeros((len(leaves[0]), actions.sample_size), np.float32), False
    for (_, columns, scale, offset, low, high), leaf in zip(actions.decodings, leaves, strict=True):
        given = leaf.reshape(len(leaf), -1).astype(np.float64)
        values = given.clip(low, high)
        outside |= not np.allclose(values, given, rtol=1e-5)
        values -= 0 if offset is None else offset
        sample[:, columns] = values if scale is None else values / np.where(scale == 0, 1, scale)
    if outside:
        warn(
            f"Some demonstrated actions lie outside {actions.space}, and are clipped to it. Check "
            "that they are in the environment's own units."
        )
    return sample


def _check_allowed(architecture: Architecture, observation: Leaves, sample: np.ndarray) -> None:
    actions, mask = architecture.actions, architecture.observations.mask(observation)
    if mask is None:
        return
    columns = sample[:, actions.continuous_size :] + np.cumsum([0, *actions.branches[:-1]])
    is_allowed = np.take_along_axis(mask, columns.astype(int), axis=1).all(axis=1)
    if not is_allowed.all():
        raise CanterError(
            f"Step {is_allowed.argmin():,} of the demonstrations has an action that its mask "
            "forbids. Put each action in the row of the observation that it answered."
        )
