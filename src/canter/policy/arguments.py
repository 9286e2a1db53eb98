"""Reads the observations and the masks that a user passes to a `Policy`.

Each reader returns the leaves, ending in any mask, and whether their frames came already stacked.
"""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from canter.errors import CanterError
from canter.policy.architecture import Architecture
from canter.policy.batching import check_observation, read_batch, stack
from canter.policy.masks import flatten_mask
from canter.policy.spaces import Group, Leaf, Leaves, Space


def read_one(
    architecture: Architecture, observation: Any, mask: Any, needs_mask: bool = True
) -> tuple[Leaves, bool]:
    """One observation, as a batch of one."""
    hint = " act takes one observation (not the pair that env.reset returns), and act_batch "
    hint += "takes several."
    if keys := architecture.critic_observations:
        hint = f" value takes one whole observation, with the critic's {', '.join(keys)}."
    if columns := architecture.columns:
        mask = columns.mask(observation) if mask is None and needs_mask else mask
        observation = columns.observation(observation)
    leaves, is_stacked = _read(architecture, lambda space: stack(space, [observation]), hint)
    if mask is not None or needs_mask:
        leaves = _with_masks(architecture, leaves, None if mask is None else [mask])
    return leaves, is_stacked


def read_several(architecture: Architecture, observations: Any, masks: Any) -> tuple[Leaves, bool]:
    """A list of observations, or a batch as a vector environment has it."""
    if columns := architecture.columns:
        masks = columns.masks_in(observations) if masks is None else masks
        observations = columns.observations_in(observations)

    def convert(space: Space) -> Leaves:
        if isinstance(space, Group) and isinstance(observations, list):
            return stack(space, observations)
        return read_batch(space, observations)

    hint = " act_batch takes a batch, and act takes just one."
    leaves, is_stacked = _read(architecture, convert, hint)
    return _with_masks(architecture, leaves, masks), is_stacked


def one_by_one(space: Space, batch: Any) -> Sequence[Any]:
    """A batch's raw observations, or none if it is malformed."""
    if isinstance(batch, list) or isinstance(space, Leaf) or space.kind == "graph":
        return batch if hasattr(batch, "__len__") else []
    with suppress(CanterError, TypeError, ValueError, LookupError):
        return _rows_of(space, batch)
    return []


def _rows_of(space: Space, batch: Any) -> Sequence[Any]:
    if isinstance(space, Leaf) or space.kind == "graph":
        return batch
    parts = (_rows_of(part, batch[key]) for key, part in zip(space.keys, space.parts, strict=True))
    return [dict(zip(space.keys, row, strict=True)) for row in zip(*parts, strict=True)]


def _read(
    architecture: Architecture, convert: Callable[[Space], Leaves], hint: str
) -> tuple[Leaves, bool]:
    """Try single frames, and then stacks of them."""
    reader, errors = architecture.observations, []
    for space in (reader.space, reader.stacked_space):
        try:
            leaves = convert(space)
        except CanterError as error:
            errors.append(error)
        else:
            check_observation(space, leaves)
            return leaves, space is reader.stacked_space
    raise CanterError(f"{errors[0]}{hint}")


def _with_masks(architecture: Architecture, observation: Leaves, masks: Any) -> Leaves:
    if masks is not None:
        if not hasattr(masks, "__len__") or getattr(masks, "ndim", 1) == 0:
            raise CanterError(f"act_batch takes a mask for each observation, not {masks!r}.")
        rows = [flatten_mask(architecture.action_space, mask) for mask in masks]
        if len(rows) != (count := len(observation[0])):
            raise CanterError(f"There are {len(rows)} masks for {count} observations.")
        return (*observation, np.array(rows))
    if architecture.requires_mask:
        raise CanterError(
            "This policy was trained with action masks, and without one it would choose "
            'actions that are not allowed. Pass mask=info["action_mask"] or '
            "mask=env.action_masks(), or a mask of ones to allow everything."
        )
    if architecture.separate_mask:
        warnings.warn(
            "If the game uses action masks, then without mask= this policy may choose an "
            "action that is not allowed.",
            stacklevel=4,  # The user's call to the policy.
        )
    return observation
