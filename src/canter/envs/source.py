"""Finds the environment that a user names, and makes copies of it."""

import importlib
import importlib.util
import inspect
import sys
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.wrappers import TimeLimit

from canter.envs.compiled.protocol import JaxEnvironment
from canter.errors import CanterError, missing_extra, suggest

_EXTRAS = {"gymnasium.envs.box2d": "box2d", "gymnasium.envs.mujoco": "mujoco"}


@dataclass(frozen=True)
class Source:
    """A way to make an environment: a registered id or a factory, with its options."""

    target: str | Callable[..., Any]
    reference: str | None  # Finds it again from another process and folder, where that can be done.
    options: Mapping[str, Any] = field(default_factory=dict)
    max_episode_steps: int | None = None
    _made: weakref.WeakValueDictionary = field(
        default_factory=weakref.WeakValueDictionary, repr=False, compare=False
    )

    @property
    def id(self) -> str | None:
        return self.target if isinstance(self.target, str) else None

    @property
    def name(self) -> str:
        return self.id or getattr(self.target, "__name__", "environment").strip("<>")

    def make(self, **more_options: Any) -> Any:
        options = {**self.options, **more_options}
        if isinstance(self.target, str):
            return self._make_registered(self.target, options)
        self._check_options(self.target, options)
        env = self.target(**options)
        has_spaces = hasattr(env, "observation_space") and hasattr(env, "action_space")
        if not (isinstance(env, gymnasium.Env | JaxEnvironment) and has_spaces):
            raise CanterError(
                f"{self.name} returned {type(env).__name__}, but it must return a gymnasium.Env "
                "or a canter.JaxEnvironment, with an observation_space and an action_space."
            )
        if isinstance(env, JaxEnvironment):
            from canter.envs.compiled.as_gymnasium import JaxAsGymnasium

            limit, env = env.max_episode_steps, JaxAsGymnasium(env)
            env = TimeLimit(env, limit) if limit else env
        if id(env.unwrapped) in self._made:
            raise CanterError(
                f"{self.name} returned the same environment twice, but training and evaluation "
                "need their own. Make a new one at each call: `lambda: MyEnv()`, not `lambda: env`."
            )
        self._made[id(env.unwrapped)] = env.unwrapped
        return limit_episodes(env, self.max_episode_steps) if self.max_episode_steps else env

    def accepts(self, option: str) -> bool:
        if isinstance(self.target, str):
            return True
        try:
            inspect.signature(self.target).bind_partial(**{option: None})
        except (TypeError, ValueError):
            return False
        return True

    def _make_registered(self, id: str, options: dict[str, Any]) -> gymnasium.Env:
        entry_point: Any = gymnasium.spec(id).entry_point
        try:
            if isinstance(entry_point, str):
                entry_point = gymnasium.envs.registration.load_env_creator(entry_point)
            if entry_point is not None:
                self._check_options(entry_point, {**gymnasium.spec(id).kwargs, **options})
            # Canter makes its own checks, and the checker's wrapper would cost time at each step.
            return gymnasium.make(
                id, max_episode_steps=self.max_episode_steps, disable_env_checker=True, **options
            )
        except gymnasium.error.DependencyNotInstalled as error:
            for module, extra in _EXTRAS.items():
                if str(gymnasium.spec(id).entry_point).startswith(module):
                    raise missing_extra(id, extra) from None
            raise CanterError(f"{id} cannot be made: {error}") from None

    def _check_options(self, factory: Callable[..., Any], options: dict[str, Any]) -> None:
        try:
            signature = inspect.signature(factory)
        except (TypeError, ValueError):
            return
        try:
            signature.bind(**options)
        except TypeError as error:
            raise CanterError(
                f"The env options do not suit {self.name}: {error}. It takes "
                f"{', '.join(signature.parameters) or 'none'}. Give them with --env-option "
                "key=value, or env_option={...} in Python."
            ) from None


def find(
    env: Any, options: Mapping[str, Any] | None = None, max_episode_steps: int | None = None
) -> Source:
    """The source for an id, `module:Id`, `file.py:make`, `package.module:make` or a callable."""
    reference: str | None
    if isinstance(env, str):
        target, reference = _find_named(env)
    elif callable(env):
        target, reference = env, _reference_to(env)
    else:
        raise CanterError(
            f"The environment must be an id or a function that makes one, not {env!r}. Training "
            "and evaluation need their own copies: pass something like `lambda: MyEnv()`."
        )
    return Source(target, reference, dict(options or {}), max_episode_steps)


def _find_named(text: str) -> tuple[Any, str]:
    location, colon, name = text.rpartition(":")
    if text.endswith(".py"):
        raise CanterError(f"Name the function that makes the environment too: {text}:make")
    if not colon:
        return _registered(name), name
    if location.endswith(".py"):
        location = str(Path(location).expanduser().resolve())
        module = _import_file(Path(location))
    else:
        module = _import_module(location)
    if name in gymnasium.registry:
        return name, f"{location}:{name}"
    if callable(factory := getattr(module, name, None)):
        return factory, f"{location}:{name}"
    known = [key for key, value in vars(module).items() if callable(value)]
    raise CanterError(
        f"{location} has no function or class called {name}, and registers no such id."
        + suggest(name, [*known, *gymnasium.registry])
    )


def _registered(id: str) -> str:
    if id in gymnasium.registry:
        return id
    versions = [key for key, spec in gymnasium.registry.items() if spec.name == id.split("-v")[0]]
    hint = f" Did you mean {versions[-1]}?" if versions else suggest(id, gymnasium.registry)
    raise CanterError(
        f"Gymnasium has no environment called {id}.{hint} For an id that a package registers, "
        "write package:Id, and for your own environment, my_env.py:make."
    )


def _import_module(name: str) -> ModuleType:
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


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise CanterError(f"There is no file {path}. Check the path of the environment.")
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


def _reference_to(factory: Callable[..., Any]) -> str | None:
    """None for lambdas and the like, and for a script, which would run again when imported."""
    module = sys.modules.get(getattr(factory, "__module__", "__main__"))
    name = getattr(factory, "__name__", "")
    if module is None or module.__name__ == "__main__" or getattr(module, name, 0) is not factory:
        return None
    file = getattr(module, "__file__", None)
    if file and file.endswith(".py") and not module.__package__:
        return f"{Path(file).resolve()}:{name}"
    return f"{module.__name__}:{name}"


def _time_limits(env: Any) -> list[TimeLimit]:
    limits = []
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, TimeLimit):
            limits.append(env)
        env = env.env
    return limits


def time_limit_of(env: Any) -> int | None:
    return min((limit._max_episode_steps for limit in _time_limits(env)), default=None)


def limit_episodes(env: gymnasium.Env, steps: int) -> gymnasium.Env:
    # A shorter limit further in would silently win, and Gymnasium has no public way to change one.
    for limit in _time_limits(env):
        limit._max_episode_steps = steps
    return TimeLimit(env, steps)
