"""Refuses Gymnasium's normalising wrappers, whose statistics cannot travel with a policy."""

from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from canter.envs.calling import layers
from canter.errors import CanterError

# The attribute that holds each wrapper's statistics, and the harm that they would do.
_WRAPPERS = {
    "obs_rms": ("NormalizeObservation", "a loaded policy would get observations in other units"),
    "return_rms": ("NormalizeReward", "scores would not be in the task's own units"),
}


def refuse_running_statistics(env: Any) -> None:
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
