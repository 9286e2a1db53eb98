"""Shows the settings in a function's signature, for `help` and for a notebook's completion."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


def listing_keywords(keywords: Any) -> Callable[[Function], Function]:
    """List the keys of a TypedDict before `**settings`. Calls are not affected."""

    def decorate(function: Any) -> Any:
        signature = inspect.signature(function)
        *own, rest = signature.parameters.values()
        listed = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=..., annotation=kind)
            for name, kind in keywords.__annotations__.items()
        ]
        function.__signature__ = signature.replace(parameters=[*own, *listed, rest])
        return function

    return decorate
