"""Walks through everything that a game holds."""

import logging
import types
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

Path = tuple[Any, ...]  # Attributes' names, keys and indices.
SCALARS = (int, float, str, bytes, np.generic, types.NoneType)
_OPAQUE = (type, types.ModuleType, types.FunctionType, logging.Logger, np.ndarray)


def parts(thing: Any) -> Iterator[tuple[Path, Any]]:
    """The thing itself, and all that is in it. What is held twice is entered only once."""
    waiting, entered = deque[tuple[Path, Any]]([((), thing)]), set()
    while waiting:
        path, value = waiting.popleft()
        yield path, value
        if not isinstance(value, SCALARS + _OPAQUE) and id(value) not in entered:
            entered.add(id(value))
            waiting += (((*path, key), part) for key, part in _members(value).items())


def part_at(thing: Any, path: Path) -> Any:
    for key in path:
        thing = thing[key] if _has_items(thing) else getattr(thing, key)
    return thing


def put_at(thing: Any, path: Path, value: Any) -> None:
    if _has_items(holder := part_at(thing, path[:-1])):
        holder[path[-1]] = value
    else:
        object.__setattr__(holder, path[-1], value)


def digest(value: Any) -> Any:
    """An observation in a form that can be compared and hashed."""
    if isinstance(value, Mapping):
        return tuple(map(digest, value.values()))
    if isinstance(value, tuple | list):
        return tuple(map(digest, value))
    return value if isinstance(value, SCALARS) else np.asarray(value).tobytes()


def _has_items(thing: Any) -> bool:
    return isinstance(thing, dict | list | tuple | deque)


def _members(thing: Any) -> Mapping[Any, Any]:
    if _has_items(thing):
        return thing if isinstance(thing, dict) else dict(enumerate(thing))
    slots = (name for name in getattr(type(thing), "__slots__", ()) if not name.startswith("__"))
    return {name: getattr(thing, name, None) for name in slots} | dict(
        getattr(thing, "__dict__", {})
    )
