"""Tells values that pass their bounds harmlessly from values in other units."""

import numpy as np

from canter.demonstrations.recording import Recording
from canter.envs.contract import Behavior
from canter.errors import CanterError
from canter.policy.packing import entities_in
from canter.policy.spaces import Leaf, field_name, leaves_of, walk

# Only a Gaussian with a deviation of nearly half the range puts a quarter of its samples outside,
# and as good as none of them are three whole ranges outside.
_MOST_OUTSIDE, _MOST_RANGES = 0.25, 3
_ROUNDING = 1e-5
_FEWEST_ROWS = 20  # Fewer may all be round numbers by chance.


def check_units(steps: Recording, behavior: Behavior) -> bool:
    """Returns whether any action needs clipping."""
    observed = zip(
        walk(behavior.observation_space), steps.observation, steps.next_observation, strict=True
    )
    acted = zip(walk(behavior.action_space), steps.action, strict=True)
    goes_on = ~steps.terminated
    with np.errstate(over="ignore"):  # Bounds may be the largest floats.
        for (path, leaf), now, after in observed:
            _check_observations(field_name(path), leaf, now, np.ones(len(now), bool))
            if leaf.element is not None:
                for own, values in zip(
                    leaves_of(leaf.element), entities_in(leaf, now), strict=True
                ):
                    _check_observations(field_name(path), own, values, np.ones(len(values), bool))
            _check_digits(field_name(path), leaf, now.reshape(len(now), -1))
            # An episode may end because it has left the bounds.
            _check_observations(field_name(path, "next observation"), leaf, after, goes_on)
        strays = [_has_strays(field_name(path, "action"), leaf, own) for (path, leaf), own in acted]
    return any(strays)


def _check_observations(field: str, leaf: Leaf, values: np.ndarray, counts: np.ndarray) -> None:
    """Environments often pass their own bounds by a little, so only a wide miss is a sign."""
    if not (leaf.size and counts.any()):
        return
    (low, high), rows = leaf.bounds, values.reshape(len(values), -1)
    least = rows.min(axis=0, where=counts[:, None], initial=rows.max())
    most = rows.max(axis=0, where=counts[:, None], initial=rows.min())
    room = (high - low) / 2 + _ROUNDING * np.abs(low)
    if (is_far := (least < low - room) | (most > high + room)).any():
        column = is_far.argmax()
        raise CanterError(
            f"Their {field} runs from {least[column]:g} to {most[column]:g}, far outside its "
            f"bounds of {low[column]:g} to {high[column]:g}. Give it in the environment's own "
            "units, or widen the environment's observation space if it really gives such values."
        )


def _check_digits(field: str, leaf: Leaf, rows: np.ndarray) -> None:
    """An offset that float32 rounds shows that real readings have more digits than that."""
    if not leaf.offset:
        return
    offsets = leaf.offsets.reshape(-1)
    is_fine = offsets.astype(np.float32) != offsets
    if (
        len(rows) >= _FEWEST_ROWS
        and (is_fine & (rows.astype(np.float32) == rows).all(axis=0)).any()
    ):
        raise CanterError(
            f"Their {field} has been rounded to float32, which loses the changes in a number near "
            f"{offsets[is_fine][0]:.10g}. Record it as float64."
        )


def _has_strays(field: str, leaf: Leaf, values: np.ndarray) -> bool:
    """Only the thin tails of a policy's noise are let through, for the environment clips those."""
    found = False
    for own, low, high in zip(values.reshape(len(values), -1).T, *leaf.bounds, strict=True):
        miss = np.maximum(low - own, own - high)
        strays = own[miss > _ROUNDING * np.abs(own) + 1e-8]
        if not len(strays):
            continue
        found = True
        are_many = len(strays) > _MOST_OUTSIDE * len(own) + len(own) ** 0.5 / 2
        # Noise never gives one value again and again. Clipping to other bounds does.
        pile_up = max((strays == edge).sum() for edge in (strays.min(), strays.max())) > 2
        if are_many or pile_up or miss.max() > _MOST_RANGES * (high - low):
            raise CanterError(
                f"Their {field} runs from {own.min():g} to {own.max():g}, with {len(strays):,} of "
                f"{len(own):,} steps outside its bounds of {low:g} to {high:g}. Give it in the "
                "environment's own units or, if the environment clipped it, save it clipped."
            )
    return found
