"""Imports the user's code by name, and names it so that it can be imported again."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from canter.envs.user_code import files
from canter.envs.user_code.isolation import Isolation, current_directory
from canter.errors import CanterError, missing_package, suggest

_versions: dict[str, int] = {}  # The modification time of each imported file.
_directories: dict[str, str | None] = {}
_added_folders: set[str] = set()  # The folders that Canter has added to sys.path.


def import_module(name: str) -> ModuleType:
    # `python` has the current folder on its path, but an installed command does not.
    _add_to_path(Path.cwd())
    try:
        if name and not name.startswith("."):
            return _import(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The module exists, and an import inside it failed. Show that error.
    raise CanterError(
        f"There is no module called {name!r}. Install it, or name its file: my_env.py:make."
    )


def import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise CanterError(
            f"There is no file {path}. Check the path of the environment. For a run whose "
            "environment has moved, give its new place with --env."
        )
    name, version = files.module_name(path), path.stat().st_mtime_ns
    if _versions.get(name) != version:
        sys.modules.pop(name, None)  # It has been edited since it was last imported.
    _add_to_path(path.parent)
    module, _versions[name] = _import(name), version
    return module


def directory_of(module: ModuleType) -> str | None:
    """The directory that a module changed to when it was imported, or None."""
    return _directories.get(module.__name__)


def _import(name: str) -> ModuleType:
    """Import with the global generators seeded, so that every process gets the same module."""
    with Isolation().active(seed=0):
        before = current_directory()
        try:
            module = importlib.import_module(name)
        except ModuleNotFoundError as error:
            if missing := missing_package(error):
                raise missing from None
            raise
        if (after := current_directory()) != before:
            _directories[name] = after
    return module


def _add_to_path(folder: Path) -> None:
    """Put `folder` on sys.path after installed packages, but before earlier environments' folders,
    which may hold another copy of the user's project with the same module names."""
    if str(folder) in sys.path and str(folder) not in _added_folders:
        return
    earlier = [path for path in sys.path if path in _added_folders and path != str(folder)]
    _added_folders.add(str(folder))
    installed = [path for path in sys.path if path not in _added_folders]
    sys.path[:] = [*installed, str(folder), *earlier]
    for name in list(sys.modules) if earlier else ():
        if "." not in name and _is_among(name, earlier) and _has_module(folder, name):
            for stale in [key for key in sys.modules if key.partition(".")[0] == name]:
                del sys.modules[stale]


def _is_among(name: str, folders: list[str]) -> bool:
    file = Path(str(getattr(getattr(sys.modules[name], "__spec__", None), "origin", "")))
    return str((file.parent if file.stem == "__init__" else file).parent) in folders


def _has_module(folder: Path, name: str) -> bool:
    return (folder / f"{name}.py").is_file() or (folder / name / "__init__.py").is_file()


def reference_to(factory: Callable[..., Any]) -> str | None:
    """A name such as "my_env.py:make". None for a lambda, or in a script, which would run again."""
    module = sys.modules.get(getattr(factory, "__module__", "__main__"))
    name = getattr(factory, "__name__", "")
    if module is None or module.__name__ == "__main__" or getattr(module, name, 0) is not factory:
        return None
    file = getattr(module, "__file__", None)
    if file and file.endswith(".py") and not module.__package__:
        return f"{Path(file).resolve()}:{name}"
    return f"{module.__name__}:{name}"


def find_function(
    given: Any, setting: str, example: str = "file.py:function"
) -> tuple[Callable[..., Any], Any]:
    """Return the function, and the setting in a form that finds it from any folder."""
    if callable(given):
        return given, given
    location, _, name = given.rpartition(":") if isinstance(given, str) else ("", "", "")
    if not location or given.endswith(".py"):
        raise CanterError(
            f"{setting} must be a function, or name one, such as {example}, not {given!r}."
        )
    if location.endswith(".py"):
        file = Path(location).expanduser().resolve()
        if not file.is_file():
            raise CanterError(f"There is no file {file}. Check the path of the {setting}.")
        location, module = str(file), import_file(file)
    else:
        module = import_module(location)
    if not callable(function := getattr(module, name, None)):
        known = [key for key, value in vars(module).items() if callable(value)]
        raise CanterError(f"{location} has no function called {name}.{suggest(name, known)}")
    return function, f"{location}:{name}"
