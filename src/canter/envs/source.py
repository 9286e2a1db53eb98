"""Finds the environment that a user names, and makes copies of it."""

import copy
import importlib.util
import inspect
import re
import sys
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import TimeLimit

from canter.envs.adapters import atari
from canter.envs.adapters.gymnasium import with_room_for_costs
from canter.envs.adapters.table import adapter_for, check_has_spaces, is_environment
from canter.envs.compiled.base import JaxEnvironment
from canter.envs.directories import in_directory
from canter.envs.libraries import library_of
from canter.envs.naming import find_named
from canter.envs.results import PORTING_ADVICE
from canter.envs.unity.api import UnityEnv
from canter.envs.user_code.importing import reference_to
from canter.envs.user_code.isolation import Isolation, change_directory, current_directory
from canter.errors import CanterError, missing_extra

UNITY_REFERENCE = "canter:UnityEnv"
_EXTRAS = {"gymnasium.envs.box2d": "box2d", "gymnasium.envs.mujoco": "mujoco"}
_MOST_COPIED_BYTES = 2**20
_ONLY_ONCE = (
    "Another copy of this environment is already open. If it can be open only once, give "
    "--num-envs 1 --eval-every 0, or in Python pass the environment itself."
)


@dataclass(frozen=True)
class Source:
    """A way to get an environment, with its options."""

    target: Any  # An id, a factory, or an environment that is ready made.
    reference: str | None  # A name that finds it again from another process or folder, if any.
    options: Mapping[str, Any] = field(default_factory=dict)
    max_episode_steps: int | None = None
    directory: str | None = None  # The directory that its module changed to on import, if any.
    _made: weakref.WeakValueDictionary = field(
        default_factory=weakref.WeakValueDictionary, repr=False, compare=False
    )

    @property
    def id(self) -> str | None:
        return self.target if isinstance(self.target, str) else None

    @property
    def name(self) -> str:
        if self.target is UnityEnv:
            return Path(self.options.get("path") or "the Unity Editor").stem
        if self.id or (self.files and getattr(self.target, "__name__", "")[:1].islower()):
            return self.id or self.files[0].stem  # Most factories are just called `make`.
        inner = unwrapped(self.target) if self.is_ready_made else self.target
        return _game_of(inner) or getattr(inner, "__name__", type(inner).__name__).strip("<>")

    @property
    def files(self) -> list[Path]:
        location = (self.reference or "").rpartition(":")[0]
        return [Path(location)] if location.endswith(".py") else []

    @property
    def is_ready_made(self) -> bool:
        """Whether the user passed an environment object. It is the only copy, and they close it."""
        return is_environment(self.target)

    @property
    def is_known_to_be_slow(self) -> bool:
        return self._entry_point.startswith((*_EXTRAS, "ale_py"))

    @property
    def is_cheap_to_copy(self) -> bool:
        """True for Gymnasium's environments. Others may hold a window, a port or a licence."""
        return self._entry_point.startswith("gymnasium.envs.") and "render_mode" not in self.options

    @property
    def package(self) -> str:
        """The top-level package that holds the environment's code."""
        inner = unwrapped(self.target) if self.is_ready_made else self.target
        if self.id:
            inner = gymnasium.spec(self.id).entry_point
        place = inner if isinstance(inner, str) else getattr(inner, "__module__", "")
        return re.split("[.:]", place)[0]

    @property
    def _entry_point(self) -> str:
        return str(gymnasium.spec(self.id).entry_point) if self.id else ""

    def with_options(self, options: Mapping[str, Any]) -> "Source":
        # With other options, a failure to open says nothing about whether two copies can be open.
        made = weakref.WeakValueDictionary() if options else self._made
        return replace(self, options={**self.options, **options}, _made=made)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle by name or spec, since a worker lacks this process's modules and registry."""
        by_name = self.reference and (self.id is None or ":" in self.reference)
        spec = gymnasium.spec(self.id) if self.id else None
        target = self.reference if by_name else spec or self.target
        return _find_again, (target, dict(self.options), self.max_episode_steps)

    def make(self, seed: int = 0, /, **more_options: Any) -> Any:
        """Make one copy, of a kind that an adapter accepts.

        `seed` seeds the global generators, which the constructor may draw from.
        """
        if self.is_ready_made:
            return self.target
        outer = current_directory()
        with Isolation().active(seed):
            change_directory(self.directory)
            try:
                env = self._make(_own_copy({**self.options, **more_options}))
            except Exception as error:
                if self._made and not isinstance(error, CanterError):
                    error.add_note(_ONLY_ONCE)
                raise
            if is_environment(env):
                _seed_spaces(unwrapped(env), seed)
                self._made[id(unwrapped(env))] = unwrapped(env)
                if (directory := current_directory()) != outer:
                    env = in_directory(env, directory)
        return env

    def _make(self, options: dict[str, Any]) -> Any:
        if isinstance(self.target, str):
            return self._make_registered(self.target, options)
        self._check_options(self.target, options)
        env = self.target(**options)
        if library := library_of(env):
            env = library.adapted(env, self.max_episode_steps)
        if isinstance(env, JaxEnvironment):
            return _stepped_by_python(env, self.name, self.max_episode_steps)
        adapter = adapter_for(env, self.name)
        if id(unwrapped(env)) in self._made:
            raise CanterError(
                f"{self.name} returned the same environment twice, but training and evaluation "
                "need separate copies. Make a new one at each call: `lambda: MyEnv()`, not "
                "`lambda: env`. If there can be only one, pass the environment itself."
            )
        if not self.max_episode_steps:
            return env
        if adapter.limit_episodes is None:
            raise _cannot_apply("max_episode_steps")
        return adapter.limit_episodes(env, self.max_episode_steps)

    def accepts(self, option: str) -> bool:
        if isinstance(self.target, str) or self.is_ready_made:
            return isinstance(self.target, str)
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
            if atari.is_atari(id):
                return atari.make_game(id, options, self.max_episode_steps)
            # Canter makes its own checks, and the checker's wrapper would cost time at each step.
            made = gymnasium.make(
                id, max_episode_steps=self.max_episode_steps, disable_env_checker=True, **options
            )
            return with_room_for_costs(made)
        except TypeError as error:
            if "must inherit from the gymnasium.Env" in str(error) or "gym.Env" in str(error):
                raise CanterError(f"{id} is not a gymnasium.Env. {PORTING_ADVICE}") from None
            raise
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
            if "max_episode_steps" in options and "max_episode_steps" not in signature.parameters:
                raise CanterError(
                    "Give max_episode_steps as a setting, not an env option."
                ) from None
            raise CanterError(
                f"The env options do not suit {self.name}: {error}. It takes "
                f"{', '.join(signature.parameters) or 'none'}. Give them with --env-option "
                "key=value, or env_option={...} in Python."
            ) from None
        for name, value in options.items():
            declared = signature.parameters.get(name)
            if declared and _takes_only_text(declared) and isinstance(value, int | float):
                raise CanterError(
                    f"{self.name} takes text for {name}, but the env option was read as {value!r}. "
                    f"Put it in quotes, as in --env-option \"{name}='0700'\"."
                )


def _seed_spaces(env: Any, seed: int) -> None:
    """An environment may draw from its spaces, as for a rival's random move, and `reset` does not
    seed those. One that has a generator keeps it: its author may have seeded it, or copies may
    share it, and would then draw the same numbers again."""
    names = ("action_space", "observation_space")
    for name in names:  # A class's space would carry its generator on into the process's next run.
        space = getattr(type(env), name, None)
        if _is_unseeded(space) and getattr(env, name) is space:
            with suppress(AttributeError):  # A frozen dataclass.
                setattr(env, name, copy.deepcopy(space))
    found: list[Any] = [getattr(env, name, None) for name in names]
    if callable(of_agent := found[0]):  # PettingZoo's.
        with suppress(Exception):  # It may know its agents only after a reset.
            found = list(map(of_agent, env.possible_agents))
    for index, space in enumerate(found):
        if _is_unseeded(space):
            space.seed(int(np.random.SeedSequence([seed, index]).generate_state(1)[0]))


def _is_unseeded(space: Any) -> bool:
    return isinstance(space, gymnasium.Space) and getattr(space, "_np_random", 0) is None


def _own_copy(value: Any) -> Any:
    """A constructor may change its options, as by `pop`, and the next copy still needs them.
    Large arrays and other objects are shared, since they are usually data or a connection."""
    if type(value) is dict:
        return {key: _own_copy(own) for key, own in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_own_copy, value))
    is_small_array = type(value) is np.ndarray and value.nbytes <= _MOST_COPIED_BYTES
    return value.copy() if is_small_array or type(value) is set else value


def _takes_only_text(parameter: inspect.Parameter) -> bool:
    return parameter.annotation in (str, str | None, "str", "str | None")


def find(
    env: Any, options: Mapping[str, Any] | None = None, max_episode_steps: int | None = None
) -> Source:
    """The source for an id, `module:Id`, `file.py:make`, `package.module:make`, a callable, or an
    environment itself."""
    reference: str | None
    directory = None
    if isinstance(env, str):
        target, reference, directory = find_named(env)
    elif isinstance(env, UnityEnv):
        target, reference, options = UnityEnv, UNITY_REFERENCE, {**env._options, **(options or {})}
    elif isinstance(env, JaxEnvironment) or library_of(env):
        target, reference = _factory_of(env), None
    elif callable(env) and not is_environment(env):
        target, reference = env, reference_to(env)
    else:
        adapter_for(env)
        if options or max_episode_steps:
            raise _cannot_apply("env_option" if options else "max_episode_steps")
        target, reference = env, None
    return Source(target, reference, dict(options or {}), max_episode_steps, directory)


def make_game(env: Any, **env_option: Any) -> Any:
    """Make a turn-based game with PettingZoo's interface, to play it or to search it.

    Args:
        env: As for `canter.train`, such as "pgx:hex", "open_spiel:go" or a JaxEnvironment.
        env_option: Keyword arguments for the game.
    """
    source = find(env, env_option)
    if not adapter_for(game := source.make()).traits(game).takes_turns:
        raise CanterError(f"make_game is for turn-based games, and {source.name} is not one.")
    return game


def _stepped_by_python(env: JaxEnvironment, name: str, max_episode_steps: int | None) -> Any:
    check_has_spaces(env)
    limit = max_episode_steps or env.max_episode_steps
    if env.players == 1:
        from canter.envs.compiled.as_gymnasium import JaxAsGymnasium

        return TimeLimit(JaxAsGymnasium(env), limit) if limit else JaxAsGymnasium(env)
    if importlib.util.find_spec("pettingzoo") is None:
        raise missing_extra("A JaxEnvironment with several players", "pettingzoo")
    from canter.envs.compiled.as_pettingzoo import JaxAsPettingZoo

    return JaxAsPettingZoo(env, name, limit)


def _game_of(factory: Any) -> str | None:
    """The name of a PettingZoo game, from the module that offers it, as "simple_spread_v4" does.

    Their factories are all called `env`, or `par_fn` where one helper has made them.
    """
    offered_as = {"par_fn": "parallel_env", "env": "env"}.get(getattr(factory, "__name__", ""))
    if offered_as is None:
        return None
    modules = [name for name, module in list(sys.modules.items()) if type(module) is ModuleType]
    homes = [name for name in modules if vars(sys.modules[name]).get(offered_as) is factory]
    versioned = [name for name in homes if re.search(r"_v\d+$", name)]
    return next((name.rpartition(".")[2] for name in versioned or homes), None)


def unwrapped(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


def _factory_of(env: Any) -> Callable[[], Any]:
    """A factory that always returns `env`. It is pure, so one object serves for all copies."""

    def make() -> Any:
        return env

    make.__name__ = type(env[0] if isinstance(env, tuple) else env).__name__
    return make


def _find_again(target: Any, options: dict[str, Any], max_episode_steps: int | None) -> Source:
    if isinstance(target, gymnasium.envs.registration.EnvSpec):
        if str(target.entry_point).startswith("ale_py"):
            atari.register_games(target.id)  # Registering later would warn that the id is taken.
        gymnasium.registry.setdefault(target.id, target)
        target = target.id
    return find(target, options, max_episode_steps)


def _cannot_apply(setting: str) -> CanterError:
    return CanterError(
        f"{setting} cannot reach inside a vector environment, or one that is already made. "
        "Apply it when you make the environment."
    )
