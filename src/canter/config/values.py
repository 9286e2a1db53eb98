"""Turns what people type, in a flag, a file or Python, into the value that a setting holds."""

import math
import numbers
import os
import re
import reprlib
import types
import typing
from collections.abc import Mapping
from decimal import Decimal, DecimalException
from typing import Any, Literal

from canter.config.ambiguity import comma_in_list, point_in_count, point_in_number
from canter.config.common import MOST_LAYERS, Auto
from canter.config.declaration import Declaration, Range, Tag
from canter.errors import CanterError, suggest

_MULTIPLES = {"k": 1_000, "m": 1_000_000}
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
TEAMS = dict[str, list[str]]
_LARGEST_WHOLE_NUMBER = 2**64
_SCHEDULES = {
    "learning_rate": "learning_rate_schedule",
    "clip_range": "clip_schedule",
    "entropy_weight": "entropy_schedule",
}


class _UnfitError(Exception):
    """Carries the words that complete "the setting must be ...", and a hint."""


def read_value(declaration: Declaration, value: Any, limited: bool = True) -> Any:
    """Convert `value` to the setting's type, or raise an error that says what is accepted."""
    name, within = declaration.name, declaration.within
    if Tag.CODE in declaration.tags and is_object(value):
        return value
    if other_way := _other_way_to_give(declaration, value):
        raise CanterError(f"{name} cannot be {other_way}.")
    if within and not limited:
        within = within.without_limit()
    value = read_as(name, declaration.annotation, value, within)
    if limited and within and isinstance(value, tuple) and len(value) > MOST_LAYERS:
        raise CanterError(f"{name} must have at most {MOST_LAYERS} layers, not {len(value):,}.")
    return value


def _other_way_to_give(declaration: Declaration, value: Any) -> str | None:
    """For the kinds of value that other libraries take for such a setting."""
    name = declaration.name
    if name == "hook" and isinstance(value, list):
        return "a list. Give one function that calls the others"
    if name == "hidden" and isinstance(value, Mapping):
        return "a mapping. Give the actor's widths as hidden, and the critic's as critic_hidden"
    if callable(value) and name in _SCHEDULES:
        return f"a function. Give a number, and choose how it falls with {_SCHEDULES[name]}"
    return None


def is_object(value: Any) -> bool:
    """Whether the value is a function or an environment, which no file can hold."""
    if isinstance(value, dict) and value and all(hasattr(own, "act") for own in value.values()):
        return True  # Policies, by name.
    return not isinstance(value, str | os.PathLike | numbers.Real | list | dict | None)


def read_as(name: str, annotation: Any, value: Any, within: Range | None = None) -> Any:
    """As `read_value`, for an argument that is not a declared setting."""
    try:
        return _convert(value, annotation, within)
    except CanterError as ambiguity:
        raise CanterError(f"{name}: {ambiguity}.") from None
    except _UnfitError as unfit:
        wanted, *hint = unfit.args
        raise CanterError(
            f"{name} must be {wanted}, not {reprlib.repr(value)}.{''.join(hint)}"
        ) from None


def plain_type(annotation: Any) -> Any:
    """`X` for `X | None` or `X | Auto`, and any other annotation as it is."""
    if typing.get_origin(annotation) in (types.UnionType, typing.Union):
        return typing.get_args(annotation)[0]
    return annotation


def allows_none(annotation: Any) -> bool:
    return types.NoneType in typing.get_args(annotation)


def allows_auto(annotation: Any) -> bool:
    return Auto in typing.get_args(annotation)


def _convert(value: Any, annotation: Any, within: Range | None) -> Any:
    kind = plain_type(annotation)
    if allows_none(annotation) and (value is None or _spells_none(value)):
        return None
    if allows_auto(annotation):
        return _number_or_auto(value, kind, within)
    origin = typing.get_origin(kind)
    if origin is Literal:
        return _choice(value, typing.get_args(kind))
    if origin is tuple and typing.get_args(kind)[0] == str | int:  # Each is a key or a number.
        return tuple(_words([value] if isinstance(value, str | int) else value, "keys or numbers"))
    if origin is tuple and typing.get_args(kind)[0] is str:
        if isinstance(value, bool) and allows_none(annotation):  # The flag alone, or no flag.
            return () if value else None
        return tuple(dict.fromkeys(_words([value] if isinstance(value, str) else value, "keys")))
    if origin is tuple:
        if isinstance(value, list | tuple):  # The shell has split --hidden 1 024.
            _refuse(comma_in_list(" ".join(item for item in value if isinstance(item, str))))
        items = [part for item in _items(value) for part in _items(item)]
        return tuple(_convert(item, int, within) for item in items)
    if origin is list:
        return _words(value)
    if kind == TEAMS:
        return _teams(value)
    if origin is dict:
        return _mapping(value)
    if kind is bool:
        return _truth(value)
    if kind is str:
        return _text(value)
    if isinstance(value, str | float):
        if kind is int:
            _refuse(point_in_count(str(value)))
        elif within and within.often_thousands:
            _refuse(point_in_number(str(value)))
    number = _whole_number(value) if kind is int else float(_number(value, "a number"))
    if not math.isfinite(number):
        raise _UnfitError("a finite number")
    if within and not within.accepts(number):
        raise _UnfitError(within.wording)
    return number


def _number_or_auto(value: Any, kind: type, within: Range | None) -> Any:
    if isinstance(value, str) and value.strip().lower() == "auto":
        return "auto"
    try:
        return _convert(value, kind, within)
    except _UnfitError as unfit:
        raise _UnfitError(f"auto or {unfit.args[0]}", *unfit.args[1:]) from None


def _refuse(ambiguity: str | None) -> None:
    if ambiguity:
        raise CanterError(ambiguity)


def _spells_none(value: Any) -> bool:
    if isinstance(value, list) and len(value) == 1:  # From a flag that takes several values.
        (value,) = value
    return isinstance(value, str) and value.strip().lower() in ("none", "null")


def _choice(value: Any, choices: tuple[str, ...]) -> str:
    word = value.strip().lower() if isinstance(value, str) else ""
    if word not in choices:
        raise _UnfitError(f"one of {', '.join(choices)}", suggest(word, choices))
    return word


def _items(value: Any) -> list[Any]:
    if isinstance(value, str):
        _refuse(comma_in_list(value, of_sizes=True))
        return value.replace(",", " ").strip("[] ").split()
    return list(value) if isinstance(value, list | tuple) else [value]


def _words(value: Any, what: str = "words, such as [--level, 3]") -> list[str]:
    words = value if isinstance(value, list | tuple) else [None]
    if not all(isinstance(word, str | numbers.Real | os.PathLike) for word in words):
        raise _UnfitError(f"a list of {what}")
    return [str(word).lower() if isinstance(word, bool) else str(word) for word in words]


def _mapping(value: Any) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise _UnfitError("a mapping from names to values")
    return dict(value)


def _teams(value: Any) -> dict[str, list[str]]:
    """From a mapping or a list. Each team is a list of agents, or text such as "north=a,b"."""
    wanted = _UnfitError("two teams or more, each with its agents, such as a,b c,d")
    if value is None or (isinstance(value, Mapping | list | tuple) and not value):
        return {}
    if not isinstance(value, Mapping | list | tuple | str):
        raise wanted
    items = re.sub(r"\s*([,=])\s*", r"\1", value).split() if isinstance(value, str) else value
    teams = {}
    for name, members in (
        items.items() if isinstance(items, Mapping) else (("", own) for own in items)
    ):
        if isinstance(members, str):
            name, _, members = members.rpartition("=") if name == "" else (name, "", members)
            members = [part.strip() for part in members.split(",") if part.strip()]
        agents = _words(members, "teams, each a list of agents")
        teams[str(name) or "+".join(agents)] = agents
    if len(teams) < max(2, len(items)) or not all(teams.values()):
        raise wanted
    return teams


def _truth(value: Any) -> bool:
    word = str(value).strip().lower() if not isinstance(value, list | dict) else ""
    if word not in _TRUTHS:
        raise _UnfitError("true or false")
    return _TRUTHS[word]


def _text(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise _UnfitError("text that is not empty", " In a file, put it in quotes.")
    return os.fspath(value)


def _whole_number(value: Any) -> int:
    multiple = 1
    if isinstance(value, str) and value.strip()[-1:].lower() in _MULTIPLES:
        value, multiple = value.strip()[:-1], _MULTIPLES[value.strip()[-1].lower()]
    number = _number(value, "a whole number")
    if not number.is_finite() or number.copy_abs() >= _LARGEST_WHOLE_NUMBER // multiple:
        raise _UnfitError("a whole number below 2**64")
    number *= multiple
    if number != number.to_integral_value():
        raise _UnfitError("a whole number")
    return int(number)


def _number(value: Any, wanted: str) -> Decimal:
    """Decimal keeps 1.1k and 20-digit seeds exact."""
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        raise _UnfitError(wanted)
    try:
        number = Decimal(value if isinstance(value, int) else str(value))
    except (DecimalException, ValueError):
        if re.fullmatch(r"[-+\d\s.eE]+,[-+\d\s.,eE]+[kKmM]?", str(value)):
            hint = (
                " A comma is ambiguous. Use a point for decimals (0.99), and no commas in counts "
                "(100000 or 100k)."
            )
            raise _UnfitError(wanted, hint) from None
        if re.fullmatch(r"lin_[\d.e-]+", str(value)):  # The RL Baselines3 Zoo's way to write it.
            raise _UnfitError(wanted, " Give the number, and a linear schedule.") from None
        raise _UnfitError(wanted) from None
    if number.is_nan():
        raise _UnfitError(wanted)
    return number
