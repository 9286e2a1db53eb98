"""Calls a method of the user's on one copy of an environment, through any wrappers."""

from typing import Any

from canter.errors import CanterError, suggest


def call_method(env: Any, name: str, /, *arguments: Any, **keywords: Any) -> Any:
    """Call the outermost method of that name."""
    layer = env
    while not hasattr(layer, name):
        # PettingZoo's conversion to a parallel game has its own name for what it wraps.
        if (inner := vars(layer).get("env", vars(layer).get("aec_env"))) is None:
            own = [key for key in dir(type(layer)) if not key.startswith("_")]
            raise CanterError(f"{type(layer).__name__} has no method {name}.{suggest(name, own)}")
        layer = inner
    if not callable(method := getattr(layer, name)):
        raise CanterError(
            f"{type(layer).__name__}.{name} is not a method. Give the environment a method that "
            "reads or sets it."
        )
    return method(*arguments, **keywords)
