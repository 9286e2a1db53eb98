"""Refuses the Gymnasium wrappers under which training would be silently wrong."""

import copy
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import ActionWrapper, ObservationWrapper
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from canter.config.config import Config
from canter.envs.spaces import MASK_METHOD
from canter.envs.user_code.calling import layers
from canter.errors import CanterError

# The attribute that holds each wrapper's statistics, and the harm that they would do.
_WRAPPERS = {
    "obs_rms": ("NormalizeObservation", "a loaded policy would get observations in other units"),
    "return_rms": ("NormalizeReward", "scores would not be in the task's own units"),
}


def check_wrappers(env: Any, config: Config) -> None:
    _refuse_running_statistics(env)
    for wrapper in _outside_of(env, MASK_METHOD, ActionWrapper):
        if _renumbers(wrapper):
            raise CanterError(
                f"{type(wrapper).__name__} renumbers the actions, so {MASK_METHOD}() would forbid "
                f"the wrong ones. Give the wrapper an {MASK_METHOD} method of its own."
            )
    for wrapper in _outside_of(env, "compute_reward", ObservationWrapper):
        if getattr(config.algorithm, "her", False) and _changes_goals(wrapper):
            raise CanterError(
                f"{type(wrapper).__name__} changes the goals, so her would give compute_reward "
                "goals in other units. Remove the wrapper, since Canter normalises by itself, or "
                "give it a compute_reward of its own."
            )


def _outside_of(env: Any, method: str, kind: type) -> Iterator[Any]:
    """The wrappers of this kind that lie outside the one with the method, if any has it."""
    found = list(layers(env))
    if isinstance(found[-1], SyncVectorEnv):
        found = list(layers(found[-1].envs[0]))
    owners = (at for at, own in enumerate(found) if method in dir(own))
    return (own for own in found[: next(owners, 0)] if isinstance(own, kind))


def _renumbers(wrapper: Any) -> bool:
    """A wrapper that only sometimes changes an action, as a sticky one does, keeps the numbers."""
    with suppress(Exception):  # It may need an episode in progress.
        actions = _samples(wrapper.action_space)
        changed = [(copy.copy(wrapper).action(own), own) for own in actions * 4]
        firsts = [new for new, _ in changed[: len(actions)]] * 4
        is_steady = all(
            np.array_equal(new, first) for (new, _), first in zip(changed, firsts, strict=True)
        )
        return is_steady and not all(np.array_equal(*pair) for pair in changed)
    return False


def _changes_goals(wrapper: Any) -> bool:
    with suppress(Exception):
        (given,) = _samples(wrapper.env.observation_space, 1)
        shown = wrapper.observation(copy.deepcopy(given))
        return not all(
            np.allclose(shown[key], given[key]) for key in ("achieved_goal", "desired_goal")
        )
    return False


def _samples(space: Any, count: int = 20) -> list[Any]:
    own = copy.deepcopy(space)
    own.seed(0)
    return [own.sample() for _ in range(count)]


def _refuse_running_statistics(env: Any) -> None:
    """A wrapper whose statistics are frozen is a fixed change of units, which does no harm."""
    for attribute, (name, harm) in _WRAPPERS.items():
        if _keeps_updating(env, attribute):
            raise CanterError(
                f"The environment is inside Gymnasium's {name}. Each copy would keep statistics of "
                f"its own, and none are saved, so {harm}. Remove the wrapper: Canter normalises by "
                "itself, and saves the statistics with the policy."
            )


def _keeps_updating(env: Any, attribute: str) -> bool:
    *_, inner = found = list(layers(env))
    if any(attribute in vars(own) and getattr(own, "update_running_mean", False) for own in found):
        return True
    if isinstance(inner, SyncVectorEnv):
        return any(_keeps_updating(own, attribute) for own in inner.envs)
    if isinstance(inner, AsyncVectorEnv) and all(inner.call("has_wrapper_attr", attribute)):
        return any(inner.get_attr("update_running_mean"))
    return False
