"""Tells whether a hook has changed the task, or has only looked at the environment."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from canter.envs.user_code.calling import ATTRIBUTES, digest_of_attributes
from canter.errors import CanterError


class Call(NamedTuple):
    method: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


class Changes:
    """A call changes the task if it changes the copies' attributes. A simulator may keep its state
    elsewhere, so a command with other arguments than it last had counts too. A method that takes
    nothing and returns figures is a query, even if it then clears them."""

    def __init__(self, call: Callable[..., list[Any]], only_copy: Any) -> None:
        """`only_copy` is the environment, if the hook can change it without a call."""
        self._call, self._only_copy = call, only_copy
        self._last_arguments: dict[str, bytes] = {}
        self.calls: list[Call] = []  # Those that led to the present task.
        self.start_watching()

    def start_watching(self) -> None:
        """Call it just before the hook. Nothing else runs until `has_changed`."""
        self._has_changed, self._of_only_copy = False, digest_of_attributes(self._only_copy)

    def has_changed(self) -> bool:
        return self._has_changed or digest_of_attributes(self._only_copy) != self._of_only_copy

    def call(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        had_changed, before = self.has_changed(), None
        with suppress(CanterError):  # They take no calls, which the hook's own call will say.
            before = self._call(ATTRIBUTES)
        results, given = self._call(method, *arguments, **keywords), arguments or keywords
        is_query = not given and not isinstance(results[0], int | str | None)
        is_change = not is_query and self._call(ATTRIBUTES) != before
        with suppress(Exception):  # Not every argument can be pickled.
            now = pickle.dumps((arguments, keywords))
            is_change |= results[0] is None and self._last_arguments.get(method, now) != now
            self._last_arguments[method] = now
        if is_change:  # A setter replaces what it set before. A step up adds to it.
            self.calls[:] = [own for own in self.calls if not given or own.method != method]
            self.calls.append(Call(method, arguments, keywords))
        self.start_watching()
        self._has_changed = had_changed or is_change
        return results
