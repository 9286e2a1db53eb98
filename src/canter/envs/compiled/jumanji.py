"""Finds Jumanji's environments. Jumanji is imported only if the user names it."""

import importlib.util
import inspect
import sys
from collections.abc import Callable
from typing import Any

from canter.envs.compiled.base import JaxEnvironment
from canter.envs.compiled.jumanji_sets import VIEWS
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
        generator = getattr(usual, "generator", None)
        own, sizes = (
            list(inspect.signature(type(each)).parameters) if each else []
            for each in (usual, generator)
        )
        if unknown := options.keys() - {*own, *sizes}:
            raise CanterError(
                f"jumanji:{id} has no option {min(unknown)}. It has {', '.join([*own, *sizes])}."
            )
        if given := {
            name: options.pop(name) for name in sizes if name in options and name not in own
        }:
            as_usual = {
                name: getattr(generator, name) for name in sizes if hasattr(generator, name)
            }
            options["generator"] = type(generator)(**as_usual | given)
        return jumanji.make(id, **options) if options else usual

    make.__name__ = id
    return make


def settings_for(id: str) -> dict[str, Any]:
    """Those that say which of its observations are sets."""
    view = VIEWS.get(id.partition("-")[0])
    return {"entities": [view.key], "presence": [view.marker]} if view else {}


def adapted(env: Any, max_episode_steps: int | None) -> JaxEnvironment:
    from canter.envs.compiled.jumanji_environment import JumanjiEnvironment

    return JumanjiEnvironment(env)
