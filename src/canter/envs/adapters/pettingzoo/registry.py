"""The ids of PettingZoo's own registry, such as classic/tictactoe-v3. Older versions have none."""

import importlib.util
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from canter.errors import CanterError, missing_extra

_FAMILIES = ("atari/", "butterfly/", "classic/", "sisl/")


def known_ids() -> list[str]:
    if importlib.util.find_spec("pettingzoo") is None:
        return []
    zoo = import_module("pettingzoo")
    return list({**getattr(zoo, "aec_registry", {}), **getattr(zoo, "parallel_registry", {})})


def find_game(id: str) -> tuple[Callable[..., Any], str] | None:
    """The game's factory, and its id with the version. A game that has both forms is parallel,
    since its agents then really act at once."""
    if not known_ids():
        if id.startswith(_FAMILIES) and importlib.util.find_spec("pettingzoo") is None:
            raise missing_extra(id, "pettingzoo")
        return None
    zoo, errors = import_module("pettingzoo"), import_module("pettingzoo.env_registry.exceptions")
    for form in ("parallel", "aec"):
        try:
            spec = zoo.spec(form, id)
        except errors.PettingZooRegistryError:
            continue
        make: Any = partial(_make, form, spec)
        make.__name__ = spec.id
        return make, spec.id
    return None


def _make(form: str, spec: Any, /, **options: Any) -> Any:
    zoo, errors = import_module("pettingzoo"), import_module("pettingzoo.env_registry.exceptions")
    try:
        return zoo.make(form, spec, **options)
    except errors.FailedToImport as error:
        raise CanterError(f"{spec.id} cannot be made: {error.__cause__}. {error}") from None
