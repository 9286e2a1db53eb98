"""The libraries of environments in JAX, each of which is named as in "gymnax:ID"."""

from collections.abc import Callable
from typing import Any, NamedTuple

from canter.envs.compiled import gymnax, jumanji
from canter.envs.compiled.base import JaxEnvironment
from canter.envs.compiled.ids import library_and_id


class Library(NamedTuple):
    accepts: Callable[[Any], bool]
    factory_for: Callable[[str], Callable[..., Any]]  # From an id.
    adapted: Callable[[Any, int | None], JaxEnvironment]  # Also takes max_episode_steps.


LIBRARIES = {
    "gymnax": Library(gymnax.is_gymnax, gymnax.factory_for, gymnax.adapted),
    "jumanji": Library(jumanji.is_jumanji, jumanji.factory_for, jumanji.adapted),
}


def library_of(env: Any) -> Library | None:
    return next((library for library in LIBRARIES.values() if library.accepts(env)), None)


def named_in(reference: str | None) -> tuple[Library, str] | None:
    """The library and the id."""
    named = library_and_id(reference)
    return named and (LIBRARIES[named[0]], named[1])
