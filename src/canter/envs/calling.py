"""Reaches one copy of the user's environment, through any wrappers."""

import hashlib
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from canter.errors import CanterError, suggest

# `call` answers this with `fingerprint`, in any worker. No method has such a name.
FINGERPRINT = "environment: fingerprint"
_DEPTH, _MOST_ITEMS = 3, 1_000  # Of what a fingerprint reads.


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


def call_method(env: Any, name: str, /, *arguments: Any, **keywords: Any) -> Any:
    """Call the outermost method of that name."""
    if name == FINGERPRINT:
        return fingerprint(env)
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


def fingerprint(env: Any) -> str:
    """A digest of the environment's attributes, which shows whether something has changed them."""
    text = repr([_outline(vars(layer), _DEPTH) for layer in layers(env)])
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _outline(value: Any, depth: int) -> Any:
    """Small values as they are. Large or deep ones by their identity, which is quick."""
    if value is None or isinstance(value, numbers.Number | str | np.generic):
        return value
    if isinstance(value, np.ndarray) and value.size <= _MOST_ITEMS:
        return value.tobytes()
    if depth and isinstance(value, list | tuple) and len(value) <= _MOST_ITEMS:
        return [_outline(item, depth - 1) for item in value]
    parts = value if isinstance(value, Mapping) else getattr(value, "__dict__", None)
    if depth and isinstance(parts, Mapping) and len(parts) <= _MOST_ITEMS:
        inner = (key for key in parts if key not in ("env", "aec_env"))
        return {key: _outline(parts[key], depth - 1) for key in inner}
    return id(value)
