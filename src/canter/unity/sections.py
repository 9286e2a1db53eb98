"""Reads one section of a trainer configuration. Errors name the key by its whole path."""

from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from canter.config.declaration import declarations
from canter.config.values import read_as, without_none
from canter.errors import CanterError, suggest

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
    kind: type[Section], given: Any, path: str, others: Collection[str] = ()
) -> Section:
    """`others` are keys that the caller reads itself."""
    given, known, values = as_mapping(given, path), declarations(kind), {}
    check_keys(given, [*known, *others], path)
    for key in given.keys() & known.keys():
        value, annotation = given[key], known[key].annotation
        if without_none(annotation) is str and type(value) is int:
            value = str(value)
        values[key] = read_as(f"{path}.{key}".lstrip("."), annotation, value, known[key].within)
    return kind(**values)


def deep_merge(lower: Mapping[str, Any], higher: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(lower)
    for key, value in higher.items():
        are_sections = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = deep_merge(merged[key], value) if are_sections else value
    return merged
