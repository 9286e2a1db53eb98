"""Imports the user's code by name, and names it so that it can be imported again."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from canter.errors import CanterError


def import_module(name: str) -> ModuleType:
    # `python` has the current folder on its path, but an installed command does not.
    _add_to_path(Path.cwd())
    try:
        found = importlib.util.find_spec(name)
    except (ImportError, ValueError) as error:
        # Looking for a module runs its packages, whose own failed imports are the user's to see.
        if isinstance(error, ModuleNotFoundError) and not name.startswith(error.name or ""):
            raise
        found = None
    if found is None:
        raise CanterError(
            f"There is no module called {name!r}. Install it, or name its file: my_env.py:make."
        )
    return importlib.import_module(name)


def import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise CanterError(
            f"There is no file {path}. Check the path of the environment. For a run whose "
            "environment has moved, give its new place with --env."
        )
    # The name is private, so that a user's env.py or random.py cannot displace another module.
    name = f"_canter_environment_{path.stem.replace('.', '_')}"
    loaded = sys.modules.get(name)
    version = (path, path.stat().st_mtime_ns)
    if loaded is not None and getattr(loaded, "__canter_version__", None) == version:
        return loaded
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    _add_to_path(path.parent)
    spec.loader.exec_module(module)
    vars(module)["__canter_version__"] = version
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
    if file and file.endswith(".py") and not module.__package__:
        return f"{Path(file).resolve()}:{name}"
    return f"{module.__name__}:{name}"
