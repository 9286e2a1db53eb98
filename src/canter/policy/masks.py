"""Action masks. Inside Canter a mask is one flat row: each choice's values in turn."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from canter.errors import CanterError
from canter.policy.spaces import Group, Space, leaves_of, walk

MASK_KEY = "action_mask"
MASKED_LOGIT = np.float32(-1e9)  # Not -inf, which would make 0 × log 0 a NaN.


def mask_size(action_space: Space) -> int:
    return sum(sum(leaf.counts) for leaf in leaves_of(action_space) if leaf.kind == "choice")


def holds_mask(observation_space: Space, action_space: Space) -> bool:
    """Whether observations hold an "action_mask" key, and there are discrete actions to mask."""
    size = sum(leaf.size for path, leaf in walk(observation_space) if path[:1] == (MASK_KEY,))
    wanted = mask_size(action_space)
    if size and wanted and size != wanted:
        raise _wrong_size(action_space, size)
    return bool(size and wanted)


def flatten_mask(action_space: Space, mask: Any) -> np.ndarray:
    """Convert a mask, flat or nested as the action is, to a bool row. None allows everything."""
    size = mask_size(action_space)
    if mask is None:
        return np.ones(size, bool)
    if isinstance(action_space, Group) and isinstance(mask, Mapping):
        if unknown := set(mask) - set(action_space.keys):
            raise CanterError(f"The action mask has {unknown}, which is not in {action_space}.")
        parts = [mask.get(key) for key in action_space.keys]
    elif (
        isinstance(action_space, Group)
        and _is_nested(mask)
        and len(mask) == len(action_space.parts)
    ):
        parts = list(mask)
    else:
        try:
            flat = _raveled(mask)
            flat = flat if flat.dtype == bool else _as_flags(flat.astype(np.float32))
        except (TypeError, ValueError):
            raise CanterError(
                f"An action mask must be an array of 0 and 1, not {mask!r}."
            ) from None
        if len(flat) != size:
            raise _wrong_size(action_space, len(flat))
        if _is_nested(mask) or getattr(mask, "ndim", 1) > 1:
            _check_rows(action_space, _row_sizes(mask))
        return flat.copy()  # The environment may reuse its array.
    return np.concatenate(list(map(flatten_mask, action_space.parts, parts)))


def check_mask_shape(observation_space: Space, action_space: Space) -> None:
    """Of any mask that the observations hold."""
    for path, leaf in walk(observation_space):
        if path == (MASK_KEY,) and len(leaf.shape) > 1 and leaf.size == mask_size(action_space):
            _check_rows(action_space, _row_sizes(np.empty(leaf.shape, bool)))


def _row_sizes(mask: Any) -> list[int]:
    """Along the first axis that is longer than one."""
    if _is_nested(mask):
        return _row_sizes(mask[0]) if len(mask) == 1 else [len(_raveled(row)) for row in mask]
    rows = next((length for length in np.shape(mask) if length > 1), 1)
    return [np.size(mask) // rows] * rows


def _check_rows(action_space: Space, sizes: list[int]) -> None:
    """A mask is read row by row, so one with a column for each choice would allow wrong actions."""
    choices = [leaf for leaf in leaves_of(action_space) if leaf.kind == "choice"]
    counts = [count for leaf in choices for count in leaf.counts]
    if len(counts) == 1 or max(sizes) == 1 or sizes == counts:  # The first may be a board's shape.
        return
    as_the_action = (
        np.reshape(counts, (choices[0].shape[0], -1)).sum(axis=1).tolist()
        if len(choices) == 1
        else [sum(leaf.counts) for leaf in choices]
    )
    if sizes != as_the_action:
        raise CanterError(
            f"The action mask has {len(sizes)} rows, which do not match the {len(counts)} choices "
            f"of {action_space}. Give it one row for each choice, or give one flat row with each "
            "choice's values in turn. If it has a column for each choice, transpose it."
        )


def _raveled(mask: Any) -> np.ndarray:
    """Its parts may differ in length, as for a MultiDiscrete."""
    return np.concatenate(list(map(_raveled, mask))) if _is_nested(mask) else np.ravel(mask)


def _is_nested(mask: Any) -> bool:
    return isinstance(mask, list | tuple) and any(map(_is_part, mask[:1]))


def _is_part(item: Any) -> bool:
    return item is None or isinstance(item, list | tuple) or bool(getattr(item, "ndim", 0))


def _as_flags(numbers: np.ndarray) -> np.ndarray:
    """Convert counts to bools. Refuse probabilities, or 0 and -inf, which would be misread."""
    if not ((numbers >= 0) & (numbers == np.floor(numbers))).all():
        raise ValueError
    return numbers != 0


def check_something_allowed(
    branches: tuple[int, ...], mask: np.ndarray, pointer_start: int | None = None
) -> None:
    start = 0
    for count in branches:
        if not mask[:, start : start + count].any(axis=1).all():
            if pointer_start == start:
                raise CanterError(
                    "The action has nothing to point at: its set is empty, or a mask forbids all "
                    "its entities. End the episode, or add a value such as wait, with --pointer "
                    "SET+1. If a row of zeros can be an entity, give --presence."
                )
            raise CanterError(
                "An action mask allows no action at all. Leave at least one value of each choice "
                "allowed (1 is allowed, 0 is not), or end the episode. If players take turns, give "
                "the turn-based game itself, and not its conversion to a parallel one."
            )
        start += count


def _wrong_size(action_space: Space, size: int) -> CanterError:
    wanted = mask_size(action_space)
    if not wanted:
        return CanterError(f"An action mask applies to discrete actions, not to {action_space}.")
    may_be_stacked = size > 0 and size % wanted == 0
    return CanterError(
        f"The action mask has {size} entries, but {action_space} needs {wanted}: one for each "
        "value of each discrete choice."
        + " If a wrapper stacks frames, use frame_stack in its place."
        * may_be_stacked
    )
