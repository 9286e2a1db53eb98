"""Gives recorded steps exactly the masks that the environment has."""

import numpy as np

from canter.demonstrations.recording import Recording
from canter.envs.contract import Behavior
from canter.errors import CanterError
from canter.policy.actions import ActionWriter
from canter.policy.masks import MASK_KEY, holds_mask
from canter.policy.spaces import Leaves, Space, leaves_of, walk


def with_masks(steps: Recording, behavior: Behavior) -> Recording:
    """Both `mask` and `next_mask` if the environment gives masks beside observations, or neither.

    A mask cannot be made up or dropped: a player who was kept from an action would seem to
    dislike it, and replay would count on actions that are forbidden.
    """
    observed, acted = behavior.observation_space, behavior.action_space
    inside = _mask_in(observed, steps.observation) if holds_mask(observed, acted) else None
    for mask in (own for own in (inside, steps.mask) if own is not None):
        _check_allowed(acted, steps.action, mask)
    if (layout := behavior.reader().layout).pointer:
        pairs = zip(leaves_of(observed), steps.observation, strict=True)
        stored = tuple(values - leaf.offsets if leaf.offset else values for leaf, values in pairs)
        is_entity = layout.pointable(layout.sets[layout.pointer.target].read(stored))
        _check_allowed(
            acted, steps.action, is_entity, "points at a row of padding, where rows count from 0"
        )
    if not behavior.separate_mask:
        if steps.mask is not None and not _forbids_no_more(steps.mask, inside):
            raise CanterError(
                "Their action masks forbid actions that the environment does not mask. Have it "
                f'give info["{MASK_KEY}"] as it did in the recording, or save them without masks.'
            )
        return steps._replace(mask=None, next_mask=None)
    if steps.mask is None and inside is not None:
        steps = steps._replace(mask=inside, next_mask=_mask_in(observed, steps.next_observation))
    if steps.mask is None:
        raise CanterError(
            "The environment has action masks, and they have none. Save each step's mask as "
            "action_masks in an .npz (all ones if nothing was forbidden), or record for Minari "
            f'with record_infos=True and the mask in info["{MASK_KEY}"].'
        )
    after, is_whole = steps.next_mask, steps.is_whole
    if after is None:
        after = np.roll(steps.mask, -1, axis=0) & ~steps.ended[:, None]
    # Nothing follows a real end. Any other step needs to know what was allowed next.
    starts = np.cumsum([0, *ActionWriter(acted).branches[:-1]])
    is_known = np.logical_or.reduceat(after, starts, axis=1).all(axis=1)
    is_whole = is_whole & (is_known | steps.terminated)
    return steps._replace(next_mask=after | ~np.reshape(is_known, (-1, 1)), is_whole=is_whole)


def _mask_in(space: Space, observation: Leaves) -> np.ndarray:
    pairs = zip(walk(space), observation, strict=True)
    parts = [own.reshape(len(own), -1) != 0 for (path, _), own in pairs if path[:1] == (MASK_KEY,)]
    return np.hstack(parts)


def _forbids_no_more(mask: np.ndarray, other: np.ndarray | None) -> bool:
    return bool(mask.all() if other is None else (mask >= other).all())


def _check_allowed(
    space: Space, action: Leaves, mask: np.ndarray, problem: str = "its mask forbids"
) -> None:
    is_allowed, start = np.ones(len(mask), bool), 0
    for (_, leaf), values in zip(walk(space), action, strict=True):
        if leaf.kind == "choice":
            columns = start + np.cumsum([0, *leaf.counts[:-1]]) - leaf.bounds[0].astype(int)
            chosen = values.reshape(len(mask), -1) + columns
            is_allowed &= np.take_along_axis(mask, chosen, axis=1).all(axis=1)
            start += sum(leaf.counts)
    if not is_allowed.all():
        raise CanterError(
            f"Step {is_allowed.argmin():,} has an action that {problem}. Put each action in "
            "the row of the observation that it answered."
        )
