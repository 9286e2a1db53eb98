"""The libraries of environments, each of which is named as in "gymnax:ID"."""

from collections.abc import Callable
from typing import Any, NamedTuple

from canter.envs.compiled import gymnax, jumanji, pgx
from canter.envs.ids import library_and_id
from canter.envs.open_spiel import library as spiel


class Library(NamedTuple):
    accepts: Callable[[Any], bool]
    factory_for: Callable[[str], Callable[..., Any]]  # From an id.
    # Also takes max_episode_steps. It gives a JaxEnvironment, or what an adapter accepts.
    adapted: Callable[[Any, int | None], Any]


LIBRARIES = {
    "gymnax": Library(gymnax.is_gymnax, gymnax.factory_for, gymnax.adapted),
    "jumanji": Library(jumanji.is_jumanji, jumanji.factory_for, jumanji.adapted),
    "pgx": Library(pgx.is_pgx, pgx.factory_for, pgx.adapted),
    "open_spiel": Library(spiel.is_open_spiel, spiel.factory_for, spiel.adapted),
}


def library_of(env: Any) -> Library | None:
    return next((library for library in LIBRARIES.values() if library.accepts(env)), None)


def named_in(reference: str | None) -> tuple[Library, str] | None:
    """The library and the id."""
    named = library_and_id(reference)
    return named and (LIBRARIES[named[0]], named[1])
