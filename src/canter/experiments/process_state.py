"""Tells whether a job has changed what the next one in its process would find.

Such a process is ended, and not repaired: a variable that a package set when it was imported
cannot be told from one that an episode set, and importing a module twice is not always safe.
"""

import hashlib
import os
import pickle
import random
import signal
import sys
import sysconfig
import threading
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

_LIBRARIES = tuple(
    f"{folder}{os.sep}"
    for folder in (
        sysconfig.get_path("stdlib"),
        Path(os.__file__).parent,
        Path(__file__).parents[1],
    )
)


class ProcessState:
    def __init__(self) -> None:
        self._directory = _directory()
        self._after_import: list[Any] | None = None

    def note(self) -> None:
        """Once the environment's module is imported. What that did holds for every job alike."""
        self._after_import = _describe()

    def has_changed(self) -> bool:
        return _directory() != self._directory or _describe() != self._after_import


def _directory() -> Path | None:
    try:
        return Path.cwd()
    except OSError:  # It has been deleted.
        return None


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
        {name: _digest(value) for name, value in _users_variables()},
    ]


def _is_foreign(thread: threading.Thread) -> bool:
    return not thread.daemon and not thread.name.startswith("canter")


def _users_variables() -> Iterator[tuple[str, Any]]:
    """Those of modules that are not installed, and of the classes that they define."""
    for module_name, module in list(sys.modules.items()):
        # Not with getattr, which would wake a module that loads lazily.
        own = object.__getattribute__(module, "__dict__") if isinstance(module, ModuleType) else {}
        file = own.get("__file__")
        if not isinstance(file, str) or file.startswith(_LIBRARIES) or "-packages" in file:
            continue
        for name, value in list(own.items()):
            if not name.startswith("__"):
                yield f"{module_name}.{name}", value
                if isinstance(value, type) and value.__module__ == module_name:
                    for key, member in list(vars(value).items()):
                        if not key.startswith("__"):
                            yield f"{module_name}.{name}.{key}", member


def _digest(value: Any) -> Any:
    digest = hashlib.sha256()
    try:
        pickle.dump(value, SimpleNamespace(write=digest.update), pickle.HIGHEST_PROTOCOL)
    except Exception:  # A module, a lock or the like. It can still be seen to have been replaced.
        return id(value)
    return digest.digest()
