"""Runs an environment in the directory that it changed to when it was imported or made."""

from collections.abc import Callable
from functools import partial
from typing import Any

from canter.envs.adapters.table import adapter_for
from canter.envs.spaces import MASK_METHOD
from canter.envs.user_code.calling import find_method
from canter.envs.user_code.isolation import change_directory, current_directory


def in_directory(env: Any, directory: str | None) -> Any:
    """Wrap `env` to run in `directory`. It is not patched, since it may copy or pickle itself."""
    wrapper = adapter_for(env).wrap(env)

    def call_there(method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        nonlocal directory
        outer = current_directory()
        change_directory(directory)
        try:
            return method(*arguments, **keywords)
        finally:
            directory = current_directory()
            change_directory(outer)

    methods = {name: getattr(env, name, None) for name in ("reset", "step", "render", "close")}
    for name, method in (methods | {MASK_METHOD: find_method(env, MASK_METHOD)}).items():
        if method is not None:
            setattr(wrapper, name, partial(call_there, method))
    return wrapper
