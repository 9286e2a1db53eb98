"""Catches numbers from an environment that would ruin the weights, before they reach them."""

import numpy as np

from canter.collect.transitions import Experience
from canter.errors import CanterError
from canter.policy.spaces import Space, walk


def check_finite(experience: Experience, observation_space: Space, steps_before: int) -> None:
    """Raise for the earliest transition that holds NaN, infinity or a choice outside its space."""
    transitions = experience.transitions
    faults = [_first_fault("reward", transitions.reward, np.abs(transitions.reward) < 3e38)]
    for observation in (transitions.observation, transitions.next_observation):
        for (path, leaf), values in zip(walk(observation_space), observation, strict=True):
            field = "observation" + "".join(f"[{key!r}]" for key in path)
            if leaf.kind == "choice":
                flat = values.reshape(len(values), -1)
                sound = (flat >= leaf.bounds[0]) & (flat <= leaf.bounds[1])
                faults.append(_first_fault(f"{field}, which is {leaf},", flat, sound))
            elif values.dtype.kind == "f":
                faults.append(_first_fault(field, values, np.isfinite(values)))
    if found := [fault for fault in faults if fault]:
        row, description = min(found)
        raise CanterError(
            f"Environment {experience.agents[row]} returned {description} at step "
            f"{steps_before + row + 1:,} of the run. Nothing was learned from it. "
            "Fix the environment, or end its episode before that can happen."
        )


def _first_fault(field: str, values: np.ndarray, sound: np.ndarray) -> tuple[int, str] | None:
    if sound.all():
        return None
    place = tuple(np.argwhere(~sound)[0])
    return int(place[0]), f"{values[place]} in its {field}".replace("nan in", "NaN in")
