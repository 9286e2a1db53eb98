"""Tells whether a hook has changed the task, or has only looked at the environment."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from canter.envs.calling import FINGERPRINT, fingerprint
from canter.errors import CanterError


class Changes:
    """Only the hook runs between `start_watching` and `has_changed`. So it is the cause of any
    difference in the copies' attributes. A simulator may keep its state elsewhere, and so a method
    that gets other arguments than it last did counts as a change too."""

    def __init__(self, call: Callable[..., list[Any]], only_copy: Any) -> None:
        self._call, self._only_copy = call, only_copy
        self._last_arguments: dict[str, bytes] = {}
        self.start_watching()

    def start_watching(self) -> None:
        self._has_new_arguments = False
        self._of_only_copy = fingerprint(self._only_copy)
        self._of_copies: list[Any] | None = None  # Taken only if the hook calls them.

    def call(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        if self._of_copies is None:
            with suppress(CanterError):  # They take no calls, which the hook's own call will say.
                self._of_copies = self._call(FINGERPRINT)
        results = self._call(method, *arguments, **keywords)
        with suppress(Exception):  # Not every argument can be pickled.
            given = pickle.dumps((arguments, keywords))
            is_command = all(result is None for result in results)
            self._has_new_arguments |= (
                is_command and self._last_arguments.get(method, given) != given
            )
            self._last_arguments[method] = given
        return results

    def has_changed(self) -> bool:
        return (
            self._has_new_arguments
            or fingerprint(self._only_copy) != self._of_only_copy
            or (self._of_copies is not None and self._call(FINGERPRINT) != self._of_copies)
        )
