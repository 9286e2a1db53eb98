"""Steps that somebody played, in the environment's own units, and the checks that they fit it."""

from typing import Any, NamedTuple

import numpy as np

from canter.errors import CanterError
from canter.policy.masks import mask_size
from canter.policy.packing import with_rows
from canter.policy.spaces import Leaf, Leaves, Space, field_name, walk


class Recording(NamedTuple):
    """Every array is [N, ...]. Each episode's steps are in order, and its last one has `ended`."""

    observation: Leaves
    action: Leaves
    next_observation: Leaves
    terminated: np.ndarray
    ended: np.ndarray
    is_whole: np.ndarray  # Whether the step has a reward, and any next observation that it needs.
    reward: np.ndarray
    mask: np.ndarray | None = None  # Those that came beside the observations.
    next_mask: np.ndarray | None = None


def fitted(space: Space, role: str, arrays: Any, rows: int) -> Leaves:
    """Check one array for each leaf of the space, and give them the dtypes that Canter stores.

    Numbers that float32 would round are float64 instead, until a policy's own units are known.
    """
    return tuple(
        _fitted(field_name(path, role), leaf, np.asarray(values), rows)
        for (path, leaf), values in zip(walk(space), arrays, strict=True)
    )


def _fitted(field: str, leaf: Leaf, values: np.ndarray, rows: int) -> np.ndarray:
    if values.dtype.kind not in "fiub":
        raise CanterError(f"Their {field} holds {values.dtype}, not numbers. Save plain arrays.")
    if values.shape[:1] != (rows,):
        raise CanterError(
            f"Their {field} has the shape {values.shape}, where {rows:,} rows are needed. Give "
            "every array one row for each step. What an episode's last step led to belongs in "
            "next_observations, or can be left out."
        )
    if leaf.element is not None and values.shape[2:] == leaf.shape[1:]:
        values = with_rows(values, leaf.shape[0])
    if values.shape[1:] != leaf.shape and not (leaf.size == 1 and values.size == rows):
        raise CanterError(
            f"Their {field} has the shape {values.shape[1:]} at each step, but the environment's "
            f"is {leaf}. Give a row for each step, in the form that the environment uses, with "
            "the episodes one after another."
        )
    values = values.reshape(rows, *leaf.shape)
    with np.errstate(all="ignore"):
        stored = values.astype(leaf.stored_dtype, copy=False)
        is_valid = np.isfinite(stored) if stored.dtype.kind == "f" else stored == values
    if leaf.kind == "choice":
        low, high = (side.reshape(leaf.shape) for side in leaf.bounds)
        is_valid &= (stored >= low) & (stored <= high)
    elif stored.dtype.kind == "f" and np.dtype(leaf.dtype).kind != "f":
        least, most = (0, 1) if leaf.dtype == "bool" else _range_of(leaf.dtype)
        is_valid &= (values >= least) & (values <= most)
        is_valid &= values.dtype.kind != "f" or np.floor(values) == values
    if not is_valid.all():
        place = tuple(np.argwhere(~is_valid)[0])
        is_number = np.isfinite(values[place])
        cure = "Give values in the environment's own units" if is_number else "Drop that episode"
        raise CanterError(
            f"Their {field} is {values[place]} in row {place[0]:,}, which {leaf} of {leaf.dtype} "
            f"cannot hold. {cure}."
        )
    is_rounded = stored.dtype.kind == "f" and not np.can_cast(values.dtype, stored.dtype)
    return values.astype(np.float64, copy=False) if is_rounded else stored


def _range_of(dtype: str) -> tuple[int, int]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def fitted_flags(name: str, values: Any, rows: int) -> np.ndarray:
    return _fitted(name, Leaf("choice", (), "bool", (0,), (1,)), np.asarray(values), rows) > 0


def fitted_masks(action_space: Space, name: str, values: Any, rows: int) -> np.ndarray:
    """[rows, values]. As from an environment, any count above 0 allows an action."""
    counts = Leaf("box", (mask_size(action_space),), "uint8", (0,), (255,))
    return _fitted(name, counts, np.asarray(values), rows) > 0


def fitted_rewards(values: Any, rows: int) -> np.ndarray:
    number = Leaf("box", (), "float32", (-np.inf,), (np.inf,))
    return _fitted("reward", number, np.asarray(values), rows).astype(np.float32, copy=False)
