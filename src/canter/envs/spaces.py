"""Reads Gymnasium's spaces, and the action masks that come beside observations."""

import shlex
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from canter.envs.results import PORTING_ADVICE
from canter.errors import CanterError
from canter.policy.masks import MASK_KEY, flatten_mask, mask_size
from canter.policy.packing import NO_FEATURES, table_for
from canter.policy.spaces import Group, Leaf, Space, field_name

MASK_METHOD = "action_masks"


class UnusableSpaceError(CanterError):
    """Each of `problems` is about one part of a space."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


def describe(space: Any, role: str, ignored: Collection[str] = (), path: tuple = ()) -> Space:
    """Convert a Gymnasium space to Canter's form, without the `ignored` keys of a Dict.

    `role` is "observation" or "action". `path` leads to this part of the whole space.
    """
    if isinstance(space, spaces.Dict) and space.spaces:
        keys = tuple(key for key in sorted(space.spaces, key=str) if str(key) not in ignored)
        if not keys:
            raise CanterError("ignore_observations leaves nothing to observe. Keep a key.")
        dropped = tuple(str(key) for key in space.spaces if key not in keys)
        return Group("dict", keys, _parts(space, keys, role, path), tuple(sorted(dropped)))
    if isinstance(space, spaces.Tuple) and space.spaces:
        places = tuple(range(len(space.spaces)))
        return Group("tuple", places, _parts(space, places, role, path))
    if isinstance(space, spaces.Box) and space.low.size:
        return _leaf("box", space, space.low, space.high)
    if isinstance(space, spaces.Discrete):
        return _leaf("choice", space, space.start, space.start + (space.n - 1))
    if isinstance(space, spaces.MultiDiscrete):
        return _leaf("choice", space, space.start, space.start + (space.nvec - 1))
    if isinstance(space, spaces.MultiBinary):
        # As an observation a bit is already a feature. As an action it is a choice of two.
        return _leaf("choice" if role == "action" else "box", space, 0, 1)
    if isinstance(space, spaces.Sequence | spaces.Graph) and role == "observation":
        return _tables(space, path)
    if is_from_old_gym(space):
        raise CanterError(f"The {role} space {space!r} is the old Gym's. {PORTING_ADVICE}")
    cure = "Wrap the environment to convert it."
    if role == "observation" and path and isinstance(path[0], str):
        flag = shlex.join(["--ignore-observations", path[0]])
        cure = f"Leave it out with {flag}, or wrap the environment to convert it."
    place = f", at {field_name(path, role)}" if path else ""
    kind = type(space).__name__ if path else repr(space)
    raise UnusableSpaceError(
        f"Canter cannot use the {role} space {kind}{place}. It takes Gymnasium's Box, Discrete, "
        "MultiDiscrete and MultiBinary, and Dict and Tuple of those, none of them empty. An "
        f"observation may also have a Sequence or a Graph, but not one inside another. {cure}"
    )


def _tables(space: Any, path: tuple) -> Space:
    element = partial(describe, role="entity", path=path)
    if isinstance(space, spaces.Sequence):
        return table_for(element(space.feature_space), "columns" if space.stack else "items")
    edge = NO_FEATURES if space.edge_space is None else element(space.edge_space)
    tables = table_for(element(space.node_space), "columns"), table_for(edge, "edges")
    return Group("graph", ("nodes", "edges"), tables)


def _parts(space: Any, keys: tuple, role: str, path: tuple) -> tuple[Space, ...]:
    """Describe each part, and report all the unusable ones at once."""
    parts, problems = [], list[str]()
    for key in keys:
        try:
            parts.append(describe(space[key], role, path=(*path, key)))
        except UnusableSpaceError as error:
            problems.extend(error.problems)
    if problems:
        raise UnusableSpaceError(*problems)
    return tuple(parts)


def is_from_old_gym(thing: Any) -> bool:
    return any(kind.__module__.partition(".")[0] == "gym" for kind in type(thing).__mro__)


def check_same_actions(first: Space, other: Space) -> None:
    if first != other:
        raise CanterError(
            f"One copy of the environment has the actions {first}, and another has {other}. They "
            "share a policy, so give them all the same space."
        )


def _leaf(kind: Literal["box", "choice"], space: Any, low: Any, high: Any) -> Leaf:
    return Leaf(kind, tuple(map(int, space.shape)), space.dtype.name, _short(low), _short(high))


def _short(bound: Any) -> tuple[float, ...]:
    values = np.ravel(bound).astype(np.float64)
    return tuple((values[:1] if (values == values[0]).all() else values).tolist())


def mask_key_in(info: Mapping[str, Any]) -> str | None:
    """Some environments spell it as the method is spelled."""
    return MASK_KEY if MASK_KEY in info else MASK_METHOD if MASK_METHOD in info else None


def gives_masks(action_space: Space, info: Mapping[str, Any], method: Any = None) -> bool:
    """Whether the environment gives action masks. The first reset's `info` decides this."""
    return mask_size(action_space) > 0 and bool(mask_key_in(info) or method)


def read_mask(action_space: Space, info: Mapping[str, Any], method: Any = None) -> np.ndarray:
    """The step's flat mask. A missing mask, common on an episode's last step, allows everything."""
    mask = info.get(mask_key_in(info) or MASK_KEY)
    return flatten_mask(action_space, method() if mask is None and method else mask)


def refuse_late_mask(action_space: Space) -> None:
    if mask_size(action_space):
        raise CanterError(
            f'The environment gave info["{MASK_KEY}"] from step, but not from its first reset. '
            "Give a mask from reset too."
        )
