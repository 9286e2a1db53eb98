"""Detects whether a job has changed what the next one in its process would find.

Such a process is ended, and not repaired: a variable that a package set when it was imported
cannot be told from one that an episode set, and importing a module twice is not always safe.
"""

import hashlib
import os
import pickle
import random
import signal
import sys
import threading
from types import SimpleNamespace
from typing import Any

import numpy as np

from canter.envs.user_code import modules
from canter.envs.user_code.isolation import current_directory


class ProcessState:
    def __init__(self) -> None:
        self._directory = current_directory()
        self._after_import: list[Any] | None = None

    def note(self) -> None:
        """Once the environment's module is imported. What that did holds for every job alike."""
        self._after_import = _describe()

    def has_changed(self) -> bool:
        return current_directory() != self._directory or _describe() != self._after_import


def _describe() -> list[Any]:
    os.umask(umask := os.umask(0o077))
    jax = sys.modules.get("jax")
    return [
        dict(os.environ),
        list(sys.path),
        umask,
        (sys.stdout, sys.stderr, sys.getrecursionlimit()),
        [signal.getsignal(number) for number in signal.valid_signals()],
        {thread for thread in threading.enumerate() if _is_foreign(thread)},
        (np.geterr(), _digest(np.random.get_state()), random.getstate()),
        jax and dict(jax.config.values),
        {(id(owner), name): _digest(value) for owner, name, value in modules.variables()},
    ]


def _is_foreign(thread: threading.Thread) -> bool:
    return not thread.daemon and not thread.name.startswith("canter")


def _digest(value: Any) -> Any:
    digest = hashlib.sha256()
    try:
        pickle.dump(value, SimpleNamespace(write=digest.update), pickle.HIGHEST_PROTOCOL)
    except Exception:  # A module, a lock or the like. It can still be seen to have been replaced.
        return id(value)
    return digest.digest()
