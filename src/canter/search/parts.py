"""Walks through everything that a game holds."""

import copy
import logging
import math
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from canter.envs.user_code.calling import layers

Path = tuple[Any, ...]  # Attributes' names, keys and indices.
SCALARS = (int, float, str, bytes, np.generic, types.NoneType)
_OPAQUE = (type, types.ModuleType, types.FunctionType, logging.Logger, np.ndarray)


def parts(thing: Any, largest: float = math.inf) -> Iterator[tuple[Path, Any]]:
    """The thing itself, and all that is in it. What is held twice is entered only once, and what
    has more members than `largest` not at all."""
    waiting, entered = deque[tuple[Path, Any]]([((), thing)]), set()
    while waiting:
        path, value = waiting.popleft()
        yield path, value
        if not isinstance(value, SCALARS + _OPAQUE) and id(value) not in entered:
            entered.add(id(value))
            if len(members := _members(value)) <= largest:
                waiting += (((*path, key), part) for key, part in members.items())


def homes_of(things: Iterable[Any]) -> list[Any]:
    """The classes and the modules that define them, whose variables all their copies share."""
    classes = {kind for thing in things for kind in type(thing).__mro__[:-1]}
    return [*classes, *filter(None, {sys.modules.get(kind.__module__) for kind in classes})]


def are_equal(one: Any, other: Any) -> bool:
    """Whether all their parts are. Objects that cannot be looked into are equal only if shared."""
    if one is other:
        return True
    if type(one) is not type(other):
        return False
    if isinstance(one, (*SCALARS, set, frozenset)):
        return bool(one == other)
    if hasattr(type(one), "__array__"):
        return digest(one) == digest(other)
    own, theirs = _members(one), _members(other)
    is_open = bool(own) or _has_items(one)
    return (
        is_open
        and own.keys() == theirs.keys()
        and all(are_equal(own[key], theirs[key]) for key in own)
    )


def replace_at(env: Any, path: Path, change: Callable[[Any], Any]) -> None:
    """Change one part of a game's copy. All that leads to it is copied first, since another copy
    may share that."""

    def changed(holder: Any, path: Path) -> Any:
        if not path:
            return change(holder)
        part = changed(part_at(holder, path[:1]), path[1:])
        if isinstance(holder, tuple):
            items = [part if at == path[0] else own for at, own in enumerate(holder)]
            return getattr(holder, "_make", tuple)(items)
        holder = holder if any(holder is own for own in layers(env)) else copy.copy(holder)
        put_at(holder, path[:1], part)
        return holder

    changed(env, path)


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
    if isinstance(value, SCALARS):
        return value
    with suppress(TypeError):  # As for one of JAX's typed keys.
        return np.asarray(value).tobytes()
    return id(value)


def _has_items(thing: Any) -> bool:
    return isinstance(thing, dict | list | tuple | deque)


def _members(thing: Any) -> Mapping[Any, Any]:
    if _has_items(thing):
        return thing if isinstance(thing, dict) else dict(enumerate(thing))
    kind: type = type(thing)
    in_slots = {name: getattr(thing, name, None) for name in _slots_of(kind)}
    return in_slots | dict(getattr(thing, "__dict__", {}))


@lru_cache
def _slots_of(kind: type) -> list[str]:
    """`__slots__` lists only one class's own, and not those that it inherits."""
    names = (name for base in kind.__mro__ for name in vars(base).get("__slots__", ()))
    return [name for name in names if not name.startswith("__")]
