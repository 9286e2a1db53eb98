"""From a path to demonstrations in the form that a policy learns from."""

from pathlib import Path

import numpy as np
from gymnasium.envs.registration import EnvSpec

from canter.collect.transitions import Demonstrations, Transitions
from canter.demonstrations.locating import data_folder, files_in, unread_folders
from canter.demonstrations.masks import with_masks
from canter.demonstrations.memory import Budget
from canter.demonstrations.minari import read_minari
from canter.demonstrations.npz import read_npz
from canter.demonstrations.recording import Recording
from canter.demonstrations.units import check_units
from canter.envs.contract import Behavior
from canter.envs.unity.api import require_unity_extra
from canter.errors import CanterError
from canter.policy.architecture import Architecture
from canter.policy.arrays import concatenate
from canter.policy.spaces import Leaves, leaves_of
from canter.system.console import Warn


def read_demonstrations(
    location: str,
    behavior: Behavior,
    architecture: Architecture,
    warn: Warn,
    spec: EnvSpec | None = None,
) -> Demonstrations:
    """`spec` is the environment's, if it has one. A dataset that names another task is refused."""
    budget = Budget(behavior, architecture.frame_stack, architecture.recurrent_size)
    return for_policy(read_all(location, behavior, budget, warn, spec), architecture)


def read_recording(location: str, behavior: Behavior, frame_stack: int, warn: Warn) -> Recording:
    return read_all(location, behavior, Budget(behavior, frame_stack), warn, None)


def read_all(
    location: str,
    behavior: Behavior,
    budget: Budget,
    warn: Warn,
    spec: EnvSpec | None,
    takes_any_masks: bool = False,
) -> Recording:
    """With `takes_any_masks`, the first file says whether there are masks, and not `behavior`."""
    parts, has_strays = list[Recording](), False
    for path in files_in(location):
        try:
            steps = _read(path, behavior, budget, spec)
            if takes_any_masks and not parts:
                behavior = behavior._replace(separate_mask=steps.mask is not None)
            parts.append(with_masks(steps, behavior))
            has_strays |= check_units(parts[-1], behavior)
        except CanterError as error:
            raise CanterError(f"Cannot use the demonstrations in {path}. {error}") from None
        except OSError as error:
            raise CanterError(f"Cannot read {path}: {error.strerror}.") from None
        except MemoryError:
            raise CanterError(f"Memory ran out while reading {path}. Use fewer episodes.") from None
    if unread := unread_folders(location):
        warn(
            f"Only the files directly in {location} are read, and not those in "
            f"{', '.join(own.name for own in unread)}. To use those too, move them up."
        )
    if has_strays:
        warn(
            f"Some demonstrated actions lie a little outside {behavior.action_space}, as a "
            "policy's noise does. They are clipped to it."
        )
    return concatenate(parts)


def _read(path: Path, behavior: Behavior, budget: Budget, spec: EnvSpec | None) -> Recording:
    if folder := data_folder(path):
        return read_minari(folder, behavior, budget, spec)
    if path.suffix.lower() == ".npz":
        return read_npz(path, behavior, budget, spec.max_episode_steps if spec else None)
    if path.suffix.lower() != ".demo":
        raise CanterError("Canter reads .npz files, .demo files and Minari datasets. Convert it.")
    require_unity_extra()
    from canter.demonstrations.unity import read_demo

    return read_demo(path, behavior, budget)


def for_policy(steps: Recording, architecture: Architecture) -> Demonstrations:
    rows, is_first = np.arange(len(steps.ended)), np.roll(steps.ended, 1)
    observation, after = (
        _as_stored(architecture, own) for own in (steps.observation, steps.next_observation)
    )
    if (depth := architecture.frame_stack) > 1:
        first = np.maximum.accumulate(np.where(is_first, rows, 0))
        frames = rows[:, None] + np.arange(1 - depth, 1)
        observation = tuple(leaf[np.maximum(frames, first[:, None])] for leaf in observation)
        for stacks, blank in zip(observation, architecture.observations.blank_frame, strict=False):
            stacks[frames < first[:, None]] = blank
        pairs = zip(observation, after, strict=True)
        after = tuple(np.concatenate([old[:, 1:], new[:, None]], axis=1) for old, new in pairs)
    sample = architecture.actions.samples_of(steps.action)
    if steps.mask is not None:
        observation, after = (*observation, steps.mask), (*after, steps.next_mask)
    state = None
    if architecture.memory:  # It has the last action. The cell's part is worked out as it learns.
        cells = np.broadcast_to(np.float32(0), (len(rows), architecture.memory_size))
        state = np.require(
            architecture.recurrent_state(cells, np.roll(sample, 1, axis=0)), requirements=["C", "W"]
        )
        state[is_first] = 0
    ends = steps.terminated, steps.ended & ~steps.terminated
    found = Transitions(
        observation, sample, None, steps.reward, after, *ends, recurrent_state=state
    )
    return Demonstrations(found, steps.is_whole)


def _as_stored(architecture: Architecture, observation: Leaves) -> Leaves:
    """The one place where float64 observations lose digits. They are single frames, unmasked."""
    pairs = zip(leaves_of(architecture.observation_space), observation, strict=True)
    shifted = ((leaf, own - leaf.offsets if leaf.offset else own) for leaf, own in pairs)
    return tuple(values.astype(leaf.stored_dtype, copy=False) for leaf, values in shifted)
