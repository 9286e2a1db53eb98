"""Checks on observations that a user hands over directly."""

import numpy as np

from canter.errors import CanterError
from canter.policy.spaces import Leaves, Space, leaves_of


def check_observation(space: Space, observation: Leaves) -> None:
    for leaf, values in zip(leaves_of(space), observation, strict=False):
        if leaf.kind == "choice":
            low, high = leaf.bounds
            flat = values.reshape(-1, leaf.size)
            if ((flat < low) | (flat > high)).any():
                raise CanterError(f"The observation {values.squeeze()} is not in {leaf}.")
        elif not np.isfinite(values).all():
            raise CanterError("The observation holds NaN or infinity. Check what produced it.")
