"""What `tune` may try: for each setting a list of choices, or a range."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from canter.config.config import algorithms_with, merge, tagged
from canter.config.declaration import Tag
from canter.config.values import read_as
from canter.config.yaml_files import read_file
from canter.errors import CanterError
from canter.experiments.grids import settings_at

Space = dict[str, BaseDistribution]
_WIDEST = 1e15  # A study stores each number as a float, which must hold whole ones exactly.
_FORMS = "a list of choices, or a range such as {low: 1e-4, high: 1e-2, log: true}"


def read_space(given: Mapping[str, Any] | str | os.PathLike[str] | None, algo: str) -> Space:
    if given is None:
        given = read_file(Path(__file__).with_name("search_spaces.yaml")).get(algo)
    if given is None:
        raise CanterError(f"{algo} has no built-in search space. Give one with --space.")
    if not isinstance(given, Mapping | str | os.PathLike):
        raise CanterError(f"space must be a YAML file, or a mapping of settings to {_FORMS}.")
    place = "The search space" if isinstance(given, Mapping) else os.fspath(given)
    entries = given if isinstance(given, Mapping) else read_file(place)
    if not entries:
        raise CanterError(f"{place} is empty. Give each setting {_FORMS}.")
    try:
        return dict(_read_entry(str(key), entry, algo) for key, entry in entries.items())
    except CanterError as error:
        raise CanterError(f"{place}: {error}") from None


def as_settings(parameters: Mapping[str, Any], space: Space) -> dict[str, Any]:
    """From what Optuna drew. Numbers are rounded, so that best.yaml is both exact and readable."""
    settings: dict[str, Any] = {}
    for key, value in parameters.items():
        if isinstance(drawn_from := space[key], FloatDistribution):
            value = _rounded(value, drawn_from.low, drawn_from.high)
        value = json.loads(value) if isinstance(value, str) else value
        settings = merge(settings, settings_at(key, value))
    return settings


def _rounded(value: float, low: float, high: float) -> float:
    """To four digits, or to more where the range is too narrow for that."""
    roundings = (float(f"{value:.{digits}g}") for digits in range(4, 17))
    close = (own for own in roundings if abs(own - value) <= (high - low) / 200)
    return next((own for own in close if low <= own <= high), value)


def _read_entry(key: str, entry: Any, algo: str) -> tuple[str, BaseDistribution]:
    key = key if "." in key else key.replace("-", "_")
    if key.partition(".")[0] in tagged(Tag.DEFINES_SCORE):
        raise CanterError(f"{key} must be the same for all trials. Give it as a flag.")
    if algo not in (algorithms_with(key) or [algo]):
        raise CanterError(f"{algo} has no use for {key}. Leave that out, or change algo.")

    def checked(value: Any) -> Any:
        point = settings_at(key, value)
        return next(iter(point.get("env_option", point).values()))

    def as_choice(value: Any) -> str:
        try:
            return json.dumps(checked(value), default=str)
        except (TypeError, ValueError):
            raise CanterError(f"{key} needs plain choices, not {value!r}.") from None

    if isinstance(entry, list | tuple) and entry:
        # As JSON, since a study can store only plain choices.
        return key, CategoricalDistribution([as_choice(value) for value in entry])
    if not isinstance(entry, Mapping) or entry.keys() - {"log"} != {"low", "high"}:
        raise CanterError(f"{key} needs {_FORMS}.")
    low, high = checked(entry["low"]), checked(entry["high"])
    log = read_as(f"{key}.log", bool, entry.get("log", False))
    if not {type(low), type(high)} <= {int, float}:
        raise CanterError(f"{key} is no number, so it needs a list of choices.")
    if not all(abs(end) < _WIDEST for end in (low, high)):
        raise CanterError(f"{key} needs a low and a high within ±{_WIDEST:.0e}.")
    if low >= high or (log and low <= 0):
        raise CanterError(f"{key} needs a low below its high, and with log, above 0.")
    kind = IntDistribution if type(low) is type(high) is int else FloatDistribution
    return key, kind(low, high, log=log)
