"""Reads one section of a trainer configuration. Errors name the key by its whole path."""

from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from canter.config.declaration import declarations
from canter.errors import CanterError, suggest
from canter.unity.coercion import read_coerced

Section = TypeVar("Section")


def as_mapping(given: Any, path: str) -> dict[str, Any]:
    """An empty section is no section. YAML reads a name such as 2048 as a number."""
    if not isinstance(given, Mapping | None):
        raise CanterError(f"{path} must hold lines of 'key: value', indented under it.")
    return {str(key): value for key, value in (given or {}).items()}


def check_keys(given: Mapping[str, Any], known: Collection[str], path: str) -> None:
    for key in given:
        if key not in known:
            hint = suggest(key, known) or f" It takes {', '.join(known)}."
            raise CanterError(f"{path or 'The config'} has no key called {key}.{hint}")


def read_section(
    kind: type[Section], given: Any, path: str, notes: list[str], others: Collection[str] = ()
) -> Section:
    """`others` are keys that the caller reads itself."""
    given, known, values = as_mapping(given, path), declarations(kind), {}
    check_keys(given, [*known, *others], path)
    for key, value in given.items():
        if own := known.get(key):
            values[key] = read_coerced(f"{path}.{key}", own.annotation, value, own.within, notes)
    return kind(**values)


def deep_merge(lower: Mapping[str, Any], higher: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(lower)
    for key, value in higher.items():
        are_sections = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = deep_merge(merged[key], value) if are_sections else value
    return merged
