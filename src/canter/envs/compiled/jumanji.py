"""Finds Jumanji's environments. Jumanji is imported only if the user names it."""

import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

from canter.envs.compiled.base import JaxEnvironment
from canter.envs.ids import check_options
from canter.errors import CanterError, missing_extra, suggest


def is_jumanji(thing: Any) -> bool:
    module = sys.modules.get("jumanji")
    return isinstance(thing, getattr(module, "Environment", ()))


def factory_for(id: str) -> Callable[..., Any]:
    """The factory for "jumanji:ID". An option goes to the environment, or else to its generator."""
    if importlib.util.find_spec("jumanji") is None:
        raise missing_extra(f"jumanji:{id}", "jumanji")
    import jumanji

    if id not in (known := jumanji.registered_environments()):
        raise CanterError(f"Jumanji has no {id}.{suggest(id, known)}")

    def make(**options: Any) -> Any:
        usual = jumanji.make(id)
        generator = getattr(usual, "generator", None) or getattr(usual, "_generator", None)
        own, sizes = (
            list(inspect.signature(type(each)).parameters) if each else []
            for each in (usual, generator)
        )
        check_options(f"jumanji:{id}", options, [*own, *sizes])
        if objects := [
            name
            for name in options
            if name.endswith(("_fn", "generator", "viewer", "observer"))
            and isinstance(options[name], str)
        ]:
            raise CanterError(
                f"The option {objects[0]} is an object in Python. Write a function that makes the "
                "environment with it, and train on my_env.py:make."
            )
        if given := {
            name: options.pop(name) for name in sizes if name in options and name not in own
        }:
            options["generator"] = _generator_like(generator, given)
        return jumanji.make(id, **options) if options else usual

    make.__name__ = id
    return make


def _generator_like(usual: Any, given: dict[str, Any]) -> Any:
    parameters = inspect.signature(type(usual)).parameters
    values = {name: getattr(usual, name) for name in parameters if hasattr(usual, name)} | given
    if lacking := [
        name for name, own in parameters.items() if name not in values and own.default is own.empty
    ]:
        raise CanterError(f"To change that generator, also give the options {', '.join(lacking)}.")
    return type(usual)(**values)


def adapted(env: Any, max_episode_steps: int | None) -> JaxEnvironment:
    from canter.envs.compiled.jumanji_environment import JumanjiEnvironment

    if any(
        "AutoReset" in type(own).__name__ or "Vmap" in type(own).__name__ for own in _layers(env)
    ):
        raise CanterError(
            "Canter resets and batches an environment itself, and needs each episode's last "
            "observation. Remove Jumanji's AutoResetWrapper and VmapWrapper."
        )
    own_limit = getattr(env.unwrapped, "time_limit", None)
    if own_limit and (max_episode_steps or 0) > own_limit:
        raise CanterError(
            f"max_episode_steps is {max_episode_steps:,}, but the environment stops by itself "
            f"after {own_limit:,}. Raise that, with --env-option time_limit={max_episode_steps}."
        )
    return JumanjiEnvironment(env)


def _layers(env: Any) -> Iterator[Any]:
    yield env
    if (inner := vars(env).get("_env")) is not None:
        yield from _layers(inner)
