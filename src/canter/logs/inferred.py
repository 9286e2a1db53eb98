"""The spaces of logs that come without an environment."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from canter.demonstrations.locating import data_folder
from canter.demonstrations.minari_storage import metadata_in
from canter.demonstrations.npz import headers_in
from canter.demonstrations.recording import Recording
from canter.envs.contract import Behavior
from canter.envs.spaces import describe
from canter.envs.unity.api import require_unity_extra
from canter.errors import CanterError
from canter.policy.evidence import Questions
from canter.policy.masks import MASK_KEY, mask_size
from canter.policy.sets import NO_SETS
from canter.policy.spaces import Group, Leaf, Leaves, Space, map_leaves, walk

_ROWS_FOR_OFFSETS = 10_000
_ANY_CHOICE = 2**20


def amounts_leaf(low: np.ndarray, high: np.ndarray) -> Leaf:
    """In float32, unless that could not tell its values apart."""
    is_coarse = ~(high - low > 1e-3 * np.maximum(np.abs(low), np.abs(high)))
    lows, highs = (tuple(side.ravel().tolist()) for side in (low, high))
    return Leaf("box", low.shape, "float64" if is_coarse.any() else "float32", lows, highs)


def with_offsets(space: Space, observation: Leaves) -> Space:
    some = tuple(own[:: 1 + len(own) // _ROWS_FOR_OFFSETS] for own in observation)
    return Questions(images=False, offsets=True).answered(space, some, NO_SETS)


def widest_behavior(path: Path, ignored: Sequence[str]) -> Behavior:
    """One that the file's steps fit. An .npz declares no bounds, so `narrowed` has to find them."""
    if folder := data_folder(path):
        try:
            metadata = metadata_in(folder)
        except (OSError, ValueError, KeyError, AttributeError) as error:
            raise CanterError(f"The metadata of {path} is damaged ({error}). Restore it.") from None
        seen = describe(metadata["observation_space"], "observation", tuple(ignored))
        return Behavior(seen, describe(metadata["action_space"], "action"), True)
    if ignored:
        raise needless_ignoring()
    if path.suffix.lower() == ".demo":
        require_unity_extra()
        from canter.demonstrations.unity import behavior_in

        return behavior_in(path.read_bytes())
    headers = headers_in(path)
    behavior = Behavior(_space_in(headers, "observations"), _space_in(headers, "actions"), True)
    if not (masks := headers.get("action_masks") or headers.get(f"observations.{MASK_KEY}")):
        return behavior
    if not (
        isinstance(leaf := behavior.action_space, Leaf) and leaf.kind == "choice" and leaf.size == 1
    ):
        raise CanterError(
            "Only an environment can tell which action each entry of the masks is for. Give --env."
        )
    return behavior._replace(
        action_space=replace(leaf, low=(0,), high=(masks[0][-1] - 1,)),
        separate_mask="action_masks" in headers,
    )


def needless_ignoring() -> CanterError:
    return CanterError(
        "ignore_observations is for an environment or a Minari dataset. Leave it out, or give "
        "--env."
    )


def without_open_choices(behavior: Behavior) -> Behavior:
    """For counting memory. Until the steps are read, such a choice has millions of values."""

    def leaf_of(path: tuple, leaf: Leaf) -> Leaf:
        return replace(leaf, low=(0,), high=(0,)) if leaf.high == (_ANY_CHOICE,) else leaf

    return behavior._replace(action_space=map_leaves(leaf_of, behavior.action_space))


def _space_in(headers: Mapping[str, tuple[tuple[int, ...], np.dtype]], name: str) -> Space:
    if name not in headers:
        keys = sorted(
            {
                own.removeprefix(f"{name}.").split(".")[0]
                for own in headers
                if own.startswith(f"{name}.")
            }
        )
        if not keys:
            raise CanterError(
                f"It has no array called {name}, but only {', '.join(headers) or 'none'}."
            )
        if set(keys) == set(map(str, range(len(keys)))):
            return Group(
                "tuple",
                tuple(range(len(keys))),
                tuple(_space_in(headers, f"{name}.{at}") for at in range(len(keys))),
            )
        return Group(
            "dict", tuple(keys), tuple(_space_in(headers, f"{name}.{key}") for key in keys)
        )
    shape, dtype = headers[name][0][1:], headers[name][1]
    if dtype.kind in "iub" and (name.startswith("actions") or not shape):
        return Leaf("choice", tuple(shape), "int64", (-_ANY_CHOICE,), (_ANY_CHOICE,))
    if dtype == np.uint8:
        return Leaf("box", tuple(shape), "uint8", (0,), (255,))
    return Leaf(
        "box", tuple(shape), "float32" if dtype == np.float32 else "float64", (-np.inf,), (np.inf,)
    )


def narrowed(behavior: Behavior, steps: Recording) -> Behavior:
    """With the actions, and any choices that are not declared, kept to those that were logged."""

    def fitted(space: Space, *arrays: Leaves, are_actions: bool) -> Space:
        by_path = {path: own for (path, _), *own in zip(walk(space), *arrays, strict=True)}

        def leaf_of(path: tuple, leaf: Leaf) -> Leaf:
            is_open = (
                leaf.high == (_ANY_CHOICE,)
                if leaf.kind == "choice"
                else are_actions and not leaf.is_whole
            )
            if not is_open:
                return leaf
            values = np.concatenate(by_path[path]).astype(np.float64)
            low, high = values.min(axis=0), values.max(axis=0)
            if leaf.kind == "box":
                return amounts_leaf(low, high)
            return replace(
                leaf,
                low=tuple(low.ravel().tolist()),
                high=tuple(high.ravel().tolist()),
            )

        return map_leaves(leaf_of, space)

    seen = fitted(
        behavior.observation_space, steps.observation, steps.next_observation, are_actions=False
    )
    done = fitted(behavior.action_space, steps.action, are_actions=True)
    if max(mask_size(done), mask_size(seen)) > 10_000:
        raise CanterError(
            "Their whole numbers are too large to be choices. Save amounts as floats, or give "
            "--env."
        )
    return behavior._replace(observation_space=seen, action_space=done)
