"""Reaches one copy of the user's environment, through any wrappers."""

import hashlib
import inspect
import numbers
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from canter.errors import CanterError, suggest

# `call` answers these itself, in any worker. No method has such a name.
ATTRIBUTES, TERMINATIONS = "environment: attributes", "environment: terminations"
_DEPTH, _MOST_ITEMS = 3, 1_000  # Of the attributes that a digest covers.


def layers(env: Any) -> Iterator[Any]:
    """The environment's wrappers from the outside in, and then the environment itself."""
    while env is not None:
        yield env
        # PettingZoo's conversion to a parallel game has its own name for what it wraps.
        inside = getattr(env, "__dict__", {})
        env = inside.get("env", inside.get("aec_env"))


def find_method(env: Any, name: str) -> Any:
    """The outermost method of that name, or None."""
    return next(filter(callable, (getattr(layer, name, None) for layer in layers(env))), None)


def find_getter(env: Any, name: str) -> Any:
    """As `find_method`, but a property or an attribute gives a function that reads it."""
    owner = next((own for own in layers(env) if getattr(own, name, None) is not None), None)
    if owner is None:
        return None
    return found if callable(found := getattr(owner, name)) else lambda: getattr(owner, name)


def call_method(env: Any, name: str, /, *arguments: Any, **keywords: Any) -> Any:
    """Call the outermost method of that name."""
    if name == ATTRIBUTES:
        return digest_of_attributes(env)
    if name == TERMINATIONS:
        return terminations(_on_a_stand_in(find_method(env, "compute_terminated")), *arguments)
    *_, innermost = found = list(layers(env))
    layer = next((layer for layer in found if hasattr(layer, name)), None)
    if layer is None:
        own = [key for key in dir(type(innermost)) if not key.startswith("_")]
        raise CanterError(f"{type(innermost).__name__} has no method {name}.{suggest(name, own)}")
    if not callable(method := getattr(layer, name)):
        raise CanterError(
            f"{type(layer).__name__}.{name} is not a method. Give the environment a method that "
            "reads or sets it."
        )
    return method(*arguments, **keywords)


def terminations(compute_terminated: Callable[..., Any], *columns: np.ndarray) -> list[Any] | None:
    """Its answer for each row, or None if it is abstract. Many take only one row at a time."""
    with suppress(Exception):
        if (found := np.asarray(compute_terminated(*columns))).size == len(columns[0]):
            return found.reshape(-1).tolist()
    with suppress(NotImplementedError):
        return [compute_terminated(*row) for row in zip(*columns, strict=True)]
    return None


def _on_a_stand_in(method: Any) -> Any:
    """The method, bound to a shallow copy. Some mazes draw a new goal when they are shown one that
    is reached, which must not happen to an episode in progress."""
    if not inspect.ismethod(method) or inspect.isclass(method.__self__):
        return method
    stand_in = object.__new__(type(method.__self__))  # `copy.copy` may build a whole simulator.
    vars(stand_in).update(vars(method.__self__))
    return partial(method.__func__, stand_in)


def digest_of_attributes(env: Any) -> str:
    """It shows whether something has changed the environment."""
    text = repr([_outline(vars(layer), _DEPTH) for layer in layers(env)])
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _outline(value: Any, depth: int) -> Any:
    """Small values as they are. Large or deep ones by their identity, which is quick."""
    if value is None or isinstance(value, numbers.Number | str | np.generic):
        return value
    if isinstance(value, np.ndarray) and value.size <= _MOST_ITEMS:
        return value.tobytes()
    if depth and isinstance(value, list | tuple | set | deque) and len(value) <= _MOST_ITEMS:
        return [_outline(item, depth - 1) for item in value]
    parts = value if isinstance(value, Mapping) else getattr(value, "__dict__", None)
    if depth and isinstance(parts, Mapping) and len(parts) <= _MOST_ITEMS:
        inner = (key for key in parts if key not in ("env", "aec_env"))
        return {key: _outline(parts[key], depth - 1) for key in inner}
    return id(value)
