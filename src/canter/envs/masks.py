"""Finds the action masks that an environment gives beside its observations."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from canter.errors import CanterError
from canter.policy.masks import MASK_KEY, flatten_mask, mask_size
from canter.policy.spaces import Space

MASK_METHOD = "action_masks"


def mask_method(env: Any) -> Callable[[], Any] | None:
    """The outermost `action_masks` method, looking through any wrappers."""
    while env is not None:
        if callable(method := getattr(env, MASK_METHOD, None)):
            return method
        env = vars(env).get("env")
    return None


def gives_masks(action_space: Space, info: Mapping[str, Any], method: Any = None) -> bool:
    """Decided once, from the first reset."""
    return mask_size(action_space) > 0 and (MASK_KEY in info or method is not None)


def read_mask(action_space: Space, info: Mapping[str, Any], method: Any = None) -> np.ndarray:
    """A step that gives no mask, as the last of an episode often does, allows everything."""
    mask = info.get(MASK_KEY)
    return flatten_mask(action_space, method() if mask is None and method else mask)


def refuse_late_mask(action_space: Space) -> None:
    if mask_size(action_space):
        raise CanterError(
            f'The environment gave info["{MASK_KEY}"] from step, but not from its first reset. '
            "Give a mask from reset too."
        )
