"""Checks that copies of a game play as it does, and that playing them leaves it alone."""

import copy
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from canter.envs.user_code.calling import layers
from canter.errors import CanterError
from canter.search.copying import WAY_OUT
from canter.search.hidden import HiddenInformationError
from canter.search.parts import digest, homes_of, parts
from canter.search.playouts import play_alike, played
from canter.search.sandbox import Position, Sandbox

_LARGEST_KEPT = 100_000  # Items. Anything larger is taken to be a table that never changes.


def check_same_start(sandbox: Sandbox, real: Any) -> None:
    mark, copied = sandbox.luck.mark(), _standing(sandbox.start.env)
    if sandbox.luck.mark() != mark:
        raise HiddenInformationError("its observations are random, and hide the true position.")
    if copied != _standing(real):
        raise CanterError(f"A copy of the game does not show the same position. {WAY_OUT}")


def check_repeatable(sandbox: Sandbox, position: Position) -> None:
    for seed in range(2):
        if not play_alike(sandbox, position, position, seed):
            raise CanterError(
                "Two copies of the game play differently, though they have the same moves and the "
                "same luck. Draw all chance from a generator in an attribute, such as "
                "self.np_random, and keep the whole position in the game's attributes."
            )
        if list(played(sandbox, position, seed)) != list(played(sandbox, position, seed, True)):
            raise CanterError(f"A copy of the game does not play as its original does. {WAY_OUT}")


@contextmanager
def left_alone(real: Any) -> Iterator[Any]:
    """If what is done inside changes the real game, put that back and raise. It yields a function
    that checks at once, since a later move or reset may hide the change."""
    before, kept = _standing(real), _contents(real)

    def check() -> None:
        try:
            if _standing(real) == before:
                return
        except Exception:  # The copies have broken it.
            pass
        for thing, content in kept:
            _put_back(thing, content)
        raise CanterError(
            "Playing a copy of the game also changes its original, so they share a part of the "
            "position. Keep all of it in the game's own attributes, and have any clone() copy "
            "each list, dict and array that a move or a reset changes."
        ) from None

    try:
        yield check
    finally:
        check()


def _standing(env: Any) -> Any:
    """All that PettingZoo's interface shows of a position."""
    agent, tables = env.agent_selection, (env.terminations, env.truncations)
    numbers = digest([*tables, env._cumulative_rewards])
    return agent, list(env.agents), digest(env.observe(agent)), numbers


def _contents(real: Any) -> list[tuple[Any, Any]]:
    """Each container that the game can reach, with a shallow copy of it."""
    homes = homes_of(layers(real))
    modules = {getattr(home, "__name__", None) for home in homes}
    plain = list | dict | set | deque | np.ndarray
    shared = [
        value
        for home in homes
        for name, value in vars(home).items()
        if not name.startswith("__")
        and (isinstance(value, plain) or type(value).__module__ in modules)
    ]
    found = [value for _, value in parts([real, shared], _LARGEST_KEPT)] + homes
    found = [own if isinstance(own, plain) else getattr(own, "__dict__", None) for own in found]
    return [
        (own, copy.copy(own))
        for own in found
        if isinstance(own, plain)
        and (own.size if isinstance(own, np.ndarray) else len(own)) <= _LARGEST_KEPT
    ]


def _put_back(thing: Any, content: Any) -> None:
    if isinstance(thing, np.ndarray):
        if thing.flags.writeable:
            thing[...] = content
    elif isinstance(thing, dict):  # It may be a module's, which must never be empty.
        thing.update(content)
        for key in thing.keys() - content.keys():
            del thing[key]
    else:
        thing.clear()
        (thing.update if isinstance(thing, set) else thing.extend)(content)
