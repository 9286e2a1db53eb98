"""Checks on the observations that a policy acts on."""

import numpy as np

from canter.errors import CanterError
from canter.policy.spaces import Leaves, Space, field_name, leaves_of, walk


def check_observation(space: Space, observation: Leaves) -> None:
    for leaf, values in zip(leaves_of(space), observation, strict=False):
        if leaf.kind == "choice":
            low, high = leaf.bounds
            flat = values.reshape(-1, leaf.size)
            if ((flat < low) | (flat > high)).any():
                raise CanterError(f"The observation {values.squeeze()} is not in {leaf}.")
        elif not np.isfinite(values).all():
            raise CanterError("The observation holds NaN or infinity. Check what produced it.")


def overflowed(space: Space, observation: Leaves) -> CanterError:
    """For an action that came out as NaN, though the observation was finite."""
    sizes = [np.abs(values).max(initial=0) for values in observation[: len(leaves_of(space))]]
    path, _ = list(walk(space))[int(np.argmax(sizes))]
    return CanterError(
        f"The policy's network overflowed on an {field_name(path)} of size {max(sizes):g}, so it "
        "has no action for it. Limit that in the environment, or train with normalize_observations."
    )
