"""Refuses the Gymnasium wrappers under which training would be silently wrong."""

import copy
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any

import numpy as np
from gymnasium import ActionWrapper, ObservationWrapper
from gymnasium.spaces import Box
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorActionWrapper

from canter.config.config import Config
from canter.envs.spaces import MASK_METHOD
from canter.envs.user_code.calling import layers
from canter.errors import CanterError

# The attribute that holds each wrapper's statistics, and the harm that they would do.
_WRAPPERS = {
    "obs_rms": ("NormalizeObservation", "a loaded policy would get observations in other units"),
    "return_rms": ("NormalizeReward", "scores would not be in the task's own units"),
}
_CLIPPED = (
    "ALE's vector environment clips rewards unless it is told not to, and scores would then not be "
    "the game's. Make it with reward_clipping=False, and give Canter clip_rewards."
)
_NEAR_ONE = 4  # A factor.
_PLAIN_CODE = ("gymnasium.", "canter.")
_ACTION_WRAPPERS = ActionWrapper, VectorActionWrapper
_KEEPING_THE_LAST_INFO = ("RepeatAction", "MaxAndSkipObservation")


def check_wrappers(env: Any, config: Config) -> None:
    check_units(env)
    _refuse_renumbering(_outside_of(env, MASK_METHOD, _ACTION_WRAPPERS), f"{MASK_METHOD}()")
    for wrapper in _plain_layers(env) if config.algorithm.cost_limit is not None else ():
        if type(wrapper).__name__ in _KEEPING_THE_LAST_INFO:
            raise CanterError(
                f"{type(wrapper).__name__} keeps only the last info of the steps that it joins, so "
                "cost_limit would miss the others' costs. Use --action-repeat in its place."
            )
    for wrapper in _outside_of(env, "compute_reward", ObservationWrapper):
        if getattr(config.algorithm, "her", False) and _changes_goals(wrapper):
            raise CanterError(
                f"{type(wrapper).__name__} changes the goals, so her would give compute_reward "
                "goals in other units. Remove the wrapper, since Canter normalises by itself, or "
                "give it a compute_reward of its own."
            )


def check_masks_in_info(env: Any) -> None:
    """Call it where the environment's `info` has masks."""
    plain = (own for own in _plain_layers(env) if isinstance(own, _ACTION_WRAPPERS))
    _refuse_renumbering(plain, "the mask in info")


def check_hidden_bounds(env: Any) -> None:
    """ClipAction declares actions without bounds, which a new policy explores within about ±1."""
    outer, *_ = found = _all_layers(env)
    for wrapper in (own for own in found if type(own).__name__ == "ClipAction"):
        if not isinstance(outer.action_space, Box) or outer.action_space.is_bounded():
            return
        real = wrapper.env.action_space
        reach = np.maximum(np.abs(real.low), np.abs(real.high))
        if (np.isfinite(reach) & ((reach > _NEAR_ONE) | (reach < 1 / _NEAR_ONE))).any():
            raise CanterError(
                f"ClipAction hides the actions' bounds, {real}, so the policy would explore at the "
                "wrong scale. Remove the wrapper: Canter keeps actions within their bounds itself."
            )


def check_units(env: Any) -> None:
    """A wrapper whose statistics are frozen is a fixed change of units, which does no harm."""
    for attribute, (name, harm) in _WRAPPERS.items():
        if _keeps_updating(env, attribute):
            raise CanterError(
                f"The environment is inside Gymnasium's {name}. Each copy would keep statistics of "
                f"its own, and none are saved, so {harm}. Remove the wrapper: Canter normalises by "
                "itself, and saves the statistics with the policy."
            )
    if type(inner := getattr(env, "unwrapped", env)).__name__ == "AtariVectorEnv":
        # It clips by default, and only `make_vec` keeps the options that it was made with.
        if inner.spec is None:
            warnings.warn(_CLIPPED, stacklevel=1)
        elif inner.spec.kwargs.get("reward_clipping", True):
            raise CanterError(_CLIPPED)


def _all_layers(env: Any) -> list[Any]:
    """From the outside in, and on into the first copy of a vector environment."""
    *outer, inner = found = list(layers(env))
    return [*outer, *layers(inner.envs[0])] if isinstance(inner, SyncVectorEnv) else found


def _plain_layers(env: Any) -> Iterator[Any]:
    """The outer wrappers, down to the first in which the user's own code may write to `info`."""

    def is_plain(layer: Any) -> bool:
        methods = (getattr(type(layer), name, None) for name in ("reset", "step"))
        return all(getattr(own, "__module__", "").startswith(_PLAIN_CODE) for own in methods)

    return takewhile(is_plain, _all_layers(env))


def _outside_of(env: Any, method: str, kind: Any) -> Iterator[Any]:
    """The wrappers of this kind that lie outside the one with the method, if any has it."""
    found = _all_layers(env)
    owners = (at for at, own in enumerate(found) if method in dir(own))
    return (own for own in found[: next(owners, 0)] if isinstance(own, kind))


def _refuse_renumbering(wrappers: Iterable[Any], mask: str) -> None:
    for wrapper in filter(_renumbers, wrappers):
        raise CanterError(
            f"{type(wrapper).__name__} renumbers the actions, so {mask} would forbid the wrong "
            f"ones. Give the wrapper an {MASK_METHOD} method of its own."
        )


def _renumbers(wrapper: Any) -> bool:
    """A wrapper that only sometimes changes an action, as a sticky one does, keeps the numbers."""
    method = "actions" if isinstance(wrapper, VectorActionWrapper) else "action"
    with suppress(Exception):  # It may need an episode in progress.
        actions = _samples(wrapper.action_space)
        changed = [(getattr(copy.copy(wrapper), method)(own), own) for own in actions * 4]
        firsts = [new for new, _ in changed[: len(actions)]] * 4
        is_steady = all(
            np.array_equal(new, first) for (new, _), first in zip(changed, firsts, strict=True)
        )
        return is_steady and not all(np.array_equal(*pair) for pair in changed)
    return False


def _changes_goals(wrapper: Any) -> bool:
    try:
        (given,) = _samples(wrapper.env.observation_space, 1)
        shown = wrapper.observation(copy.deepcopy(given))
        pairs = [(shown[key], given[key]) for key in ("achieved_goal", "desired_goal")]
    except Exception:  # It may need an episode in progress, or may add the goals itself.
        return False
    try:
        return not all(
            np.shape(one) == np.shape(other) and np.allclose(one, other) for one, other in pairs
        )
    except (TypeError, ValueError):  # One is nested.
        return True


def _samples(space: Any, count: int = 20) -> list[Any]:
    own = copy.deepcopy(space)
    own.seed(0)
    return [own.sample() for _ in range(count)]


def _keeps_updating(env: Any, attribute: str) -> bool:
    *_, inner = found = list(layers(env))
    if any(attribute in vars(own) and getattr(own, "update_running_mean", False) for own in found):
        return True
    if isinstance(inner, SyncVectorEnv):
        return any(_keeps_updating(own, attribute) for own in inner.envs)
    if isinstance(inner, AsyncVectorEnv) and all(inner.call("has_wrapper_attr", attribute)):
        return any(inner.get_attr("update_running_mean"))
    return False
