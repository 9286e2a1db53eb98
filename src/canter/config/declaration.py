"""How a setting is declared: once, as a dataclass field that carries its help and its limits."""

import dataclasses
import enum
import functools
import typing
from collections.abc import Callable
from typing import Any, Literal


@dataclasses.dataclass(frozen=True)
class Range:
    """The numbers that a setting accepts."""

    wording: str
    accepts: Callable[[float], bool]
    most: int | None = None  # An upper limit that exists only to catch typing mistakes.
    often_thousands: bool = False  # For decimal settings: whether 1.000 could mean a thousand.

    def without_limit(self) -> "Range":
        """The range without `most`, for a saved run that may be older than that limit."""
        if (most := self.most) is None:
            return self
        return Range(self.wording, lambda value: self.accepts(min(value, most)))


def up_to(most: int, within: Range) -> Range:
    """Add an upper limit, for a count that would exhaust memory or time if it were mistyped."""
    wording = f"{within.wording} and at most {most:,}"
    return Range(wording, lambda value: within.accepts(value) and value <= most, most)


POSITIVE = Range("above 0", lambda value: value > 0)
NOT_NEGATIVE = Range("0 or more", lambda value: value >= 0)
FRACTION = Range("from 0 to 1", lambda value: 0 <= value <= 1)
POSITIVE_FRACTION = Range("above 0 and at most 1", lambda value: 0 < value <= 1)


@dataclasses.dataclass(frozen=True)
class Condition:
    """What the other settings must satisfy for a setting to have any effect."""

    wording: str
    holds: Callable[[Any], bool]


class Tag(enum.Flag):
    """What a setting means to the rest of Canter. Code asks for the settings that have a tag."""

    NONE = 0
    SHAPES_POLICY = enum.auto()  # `Architecture` has a field of this name. It can never change.
    INHERITED = enum.auto()  # A run with init_from takes the earlier run's value.
    RESUMABLE = enum.auto()  # A resumed run may change it.
    INCIDENTAL = enum.auto()  # It changes a result no more than another seed would.
    NOT_SAVED = enum.auto()  # It applies to one command, and stays out of config.yaml.
    DEFINES_SCORE = enum.auto()  # Scores can be compared only where it is the same.
    FOR_AGENT = enum.auto()  # A setting of the run that `canter.Agent` takes too.
    ARITHMETIC = enum.auto()  # It chooses kernels or precision.
    CODE = enum.auto()  # It names the user's code. In Python it may be the object itself.
    OFFLINE = enum.auto()  # Only `canter offline` takes it.
    ML_AGENTS = enum.auto()  # It serves only to learn as ML-Agents does.


# What some settings need in order to have any effect.
Need = Literal[
    "continuous actions",
    "discrete actions",
    "images",
    "sets",
    "a Sequence or a Graph",
    "workers",
    "demonstrations",
]


@dataclasses.dataclass(frozen=True)
class Declaration:
    """One setting's name, type, default, help and limits."""

    name: str
    annotation: Any
    default: Any
    help: str
    within: Range | None = None
    only: Condition | None = None
    tags: Tag = Tag.NONE
    needs: Need | None = None
    metavar: str | None = None  # The value's name in `--help`, for text that is not a path.


def setting(
    default: Any,
    help: str,
    within: Range | None = None,
    only: Condition | None = None,
    **details: Any,
) -> Any:
    """Declare a dataclass field as a setting. `details` are the other fields of a Declaration."""
    if within and within.most:
        help += f" At most {within.most:,}."
    metadata = {"help": help, "within": within, "only": only, **details}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def declarations(settings: type) -> dict[str, Declaration]:
    """A class's settings by name. A subclass may change a default by plain assignment."""
    return _declarations(settings)


@functools.cache
def _declarations(settings: type) -> dict[str, Declaration]:
    annotations = typing.get_type_hints(settings)
    defaults = settings()
    metadata = {
        field.name: field.metadata
        for ancestor in reversed(settings.__mro__[:-1])
        for field in dataclasses.fields(ancestor)
        if field.metadata
    }
    return {
        name: Declaration(name, annotations[name], getattr(defaults, name), **details)
        for name, details in metadata.items()
    }
