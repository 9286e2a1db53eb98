"""References such as "gymnax:ID", which name a library's environment and no code of the user's."""

from collections.abc import Collection, Iterable

from canter.errors import CanterError

_LIBRARIES = ("gymnax", "jumanji", "pgx", "open_spiel")


def library_and_id(reference: str | None) -> tuple[str, str] | None:
    """None for any other reference. "gymnax:make" is a function of that package, and no id."""
    location, _, name = str(reference).rpartition(":")
    return (location, name) if location in _LIBRARIES and name != "make" else None


def check_options(reference: str, given: Iterable[str], known: Collection[str]) -> None:
    if unknown := [name for name in given if name not in known]:
        raise CanterError(
            f"{reference} has no option {min(unknown)}. It has {', '.join(known) or 'none'}."
        )
