"""Asks a PettingZoo game's `action_masks` method for one agent's mask.

The method may take the agent's name, or return a dict by agent. Otherwise its one mask is for the
player whose turn it is, or in a parallel game for everyone.
"""

import inspect
from collections.abc import Mapping
from typing import Any

from canter.envs.spaces import MASK_METHOD
from canter.envs.user_code.calling import find_getter, layers
from canter.errors import CanterError


def has_mask_method(env: Any) -> bool:
    return find_getter(env, MASK_METHOD) is not None


def mask_from_method(env: Any, agent: Any) -> Any:
    """None if the game has no such method, or no mask for this agent at the moment."""
    if (method := find_getter(env, MASK_METHOD)) is None:
        return None
    if inspect.signature(method).parameters:
        return method(agent)
    masks = method()
    if isinstance(masks, Mapping) and any(name in masks for name in env.agents):
        return masks.get(agent)
    *_, inner = layers(env)
    if hasattr(env, "agent_iter"):
        return masks if agent == env.agent_selection else None
    if hasattr(inner, "agent_iter") or getattr(masks, "ndim", 0) > 1:
        raise CanterError(
            f"This parallel game's {MASK_METHOD}() does not say which agent its mask is for. Have "
            "it take the agent's name, or return a dict by agent."
        )
    return masks
