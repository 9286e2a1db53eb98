"""Reads a config's value as mlagents-learn does, which converts with bool(), int() and float()."""

import math
from contextlib import suppress
from datetime import date
from typing import Any

from canter.config.declaration import Range
from canter.config.values import read_as, without_none
from canter.errors import CanterError


def read_coerced(
    path: str, annotation: Any, value: Any, within: Range | None, notes: list[str]
) -> Any:
    """A conversion that loses something, or that differs from mlagents-learn's, gets a note."""
    kind = without_none(annotation)
    if kind is bool:
        value = _truth(path, value, notes)
    elif kind is str and isinstance(value, int | float | date):
        if type(value) not in (int, date):
            notes.append(f"{path} is read as {value}. Put it in quotes to keep its spelling.")
        value = str(value)
    elif kind in (int, float) and isinstance(value, bool):
        value = int(value)
    elif kind is int and isinstance(value, float) and math.isfinite(value) and value % 1:
        notes.append(f"{path} is {value}, and is cut to {int(value)}, as in mlagents-learn.")
        value = int(value)
    return read_as(path, annotation, value, within)


def _truth(path: str, value: Any, notes: list[str]) -> Any:
    if isinstance(value, int | float) and value in (0, 1):
        return bool(value)
    if isinstance(value, str):
        with suppress(CanterError):
            meant = value == "1" if value in ("0", "1") else read_as(path, bool, value)
            if not meant:
                notes.append(
                    f"{path} is the text {value!r}, which mlagents-learn takes for true. Canter "
                    "takes it for false. Write true or false, without quotes."
                )
            return meant
    if not isinstance(value, int | float | str | None):
        return value
    notes.append(
        f"{path} is {'empty' if value is None else repr(value)}, which counts as "
        f"{str(bool(value)).lower()}, as in mlagents-learn. Write true or false."
    )
    return bool(value)
