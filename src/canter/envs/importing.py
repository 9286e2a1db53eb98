"""Imports the user's code by name, and names it so that it can be imported again."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from canter.envs import user_files
from canter.envs.isolation import Isolation, current_directory
from canter.errors import CanterError

_versions: dict[str, int] = {}  # When each file that has been imported was last changed.
_directories: dict[str, str | None] = {}


def import_module(name: str) -> ModuleType:
    # `python` has the current folder on its path, but an installed command does not.
    _add_to_path(Path.cwd())
    try:
        if name and not name.startswith("."):
            return _import(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The module's own failed imports are the user's to see.
    raise CanterError(
        f"There is no module called {name!r}. Install it, or name its file: my_env.py:make."
    )


def import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise CanterError(
            f"There is no file {path}. Check the path of the environment. For a run whose "
            "environment has moved, give its new place with --env."
        )
    name, version = user_files.module_name(path), path.stat().st_mtime_ns
    if _versions.get(name) != version:
        sys.modules.pop(name, None)  # It has been edited since it was last imported.
    _add_to_path(path.parent)
    module, _versions[name] = _import(name), version
    return module


def directory_of(module: ModuleType) -> str | None:
    """Where a module went as it was imported, if it changed directory."""
    return _directories.get(module.__name__)


def _import(name: str) -> ModuleType:
    """Whatever a module draws as it is imported is the same in every process."""
    with Isolation().active(seed=0):
        before = current_directory()
        module = importlib.import_module(name)
        if (after := current_directory()) != before:
            _directories[name] = after
    return module


def _add_to_path(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def reference_to(factory: Callable[..., Any]) -> str | None:
    """None for lambdas and the like, and for a script, which would run again when imported."""
    module = sys.modules.get(getattr(factory, "__module__", "__main__"))
    name = getattr(factory, "__name__", "")
    if module is None or module.__name__ == "__main__" or getattr(module, name, 0) is not factory:
        return None
    file = getattr(module, "__file__", None)
    if file and file.endswith(".py") and module.__package__ in ("", None, user_files.__name__):
        return f"{Path(file).resolve()}:{name}"
    return f"{module.__name__}:{name}"
