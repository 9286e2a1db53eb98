"""The columns of the table that a policy learned from, by which it takes and gives values.

A table of amounts alone is one Box. Any other is a Tuple, with one number for each column. There a
choice has a code: its value if the values are consecutive integers, and otherwise its index.
"""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from canter.errors import CanterError, suggest
from canter.policy.spaces import Leaves

TRUTHS = {"false": 0.0, "true": 1.0}
FLAGS = dict.fromkeys(("0", "0.0", "false", "no", "n"), 0) | dict.fromkeys(
    ("1", "1.0", "true", "yes", "y"), 1
)


def folded(text: Any) -> str:
    """What is left of a name or a word without its letter case and its spacing."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).casefold().split())


def is_among(name: str, names: Iterable[str]) -> bool:
    return folded(name) in map(folded, names)


@dataclass(frozen=True)
class Column:
    name: str
    labels: tuple[Any, ...] = ()  # A choice's words or numbers, in order. An amount has none.

    @property
    def has_words(self) -> bool:
        return bool(self.labels) and isinstance(self.labels[0], str)

    @cached_property
    def first_code(self) -> int:
        """The first label, if the labels are consecutive whole numbers that float32 can hold."""
        labels = self.labels
        is_whole = labels and all(isinstance(own, int) and abs(own) < 2**24 for own in labels)
        return labels[0] if is_whole and labels[-1] - labels[0] == len(labels) - 1 else 0

    @cached_property
    def has_other_codes(self) -> bool:
        """Whether it is a choice among numbers, which are not their own codes."""
        return (
            bool(self.labels) and not self.has_words and self.labels != tuple(self._codes.values())
        )

    @cached_property
    def _codes(self) -> dict[Any, int]:
        keys = map(folded, self.labels) if self.has_words else self.labels
        return {key: code for code, key in enumerate(keys, self.first_code)}

    def code_of(self, value: Any) -> Any:
        """An amount is its own code."""
        if isinstance(value, np.ndarray | np.generic) and value.size == 1:
            value = value.item()
        if isinstance(value, str) and not self.has_words:
            value = TRUTHS.get(folded(value), value)
        if not self.labels:
            if not (isinstance(value, Real) and np.isfinite(float(value))):
                raise CanterError(f"{self.name} is {value!r}, where a finite number is needed.")
            return value
        if self.has_words:
            code = self._codes.get(folded(value))
        else:
            code = self.codes_of(np.array([value]))[0] if isinstance(value, Real) else None
        if code is None:
            raise self._unknown(value)
        return code

    def label_of(self, code: Any) -> Any:
        return self.labels[int(code) - self.first_code] if self.labels else float(code)

    def codes_of(self, numbers: np.ndarray) -> np.ndarray:
        """For a choice among numbers, which may have been rounded to float32 on their way."""
        labels = np.array(self.labels, np.float64)
        places = np.searchsorted((labels[1:] + labels[:-1]) / 2, numbers)
        is_other = (numbers != labels[places]) & (np.float32(numbers) != np.float32(labels[places]))
        if is_other.any():
            raise self._unknown(numbers[is_other][0].item())
        return places + self.first_code

    def numbers_of(self, codes: np.ndarray) -> np.ndarray:
        """A word is left as its code."""
        return np.array(self.labels)[codes.astype(int)] if self.has_other_codes else codes

    def _unknown(self, value: Any) -> CanterError:
        shown = ", ".join(map(str, self.labels[:12])) + ", ..." * (len(self.labels) > 12)
        return CanterError(
            f"{self.name} is {value!r}, and the logs have only {shown}. Give one of those."
        )


def has_choices(columns: Sequence[Column]) -> bool:
    return any(column.labels for column in columns)


@dataclass(frozen=True)
class Columns:
    """Both are empty for logs that were no table. Their spaces too come from what was logged."""

    observations: tuple[Column, ...] = ()
    actions: tuple[Column, ...] = ()
    masks: tuple[str | None, ...] = ()  # For each value of each choice, the column that allows it.

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Columns":
        seen, done = (
            tuple(Column(own["name"], tuple(own["labels"])) for own in data[role])
            for role in ("observations", "actions")
        )
        return cls(seen, done, tuple(data["masks"]))

    def observation(self, row: Any) -> Any:
        """From a list in the columns' order, or a mapping by name, to a value of the space."""
        columns, names = self.observations, [column.name for column in self.observations]
        if not columns:
            return row
        if hasattr(row, "keys"):
            row = _cells_in(row, names)
        row = [row] if isinstance(row, str) or not np.iterable(row) else list(row)
        if len(row) != len(columns):
            raise CanterError(
                f"The observation has {len(row)} values, and needs one for each of "
                f"{', '.join(names)}."
            )
        codes = [column.code_of(value) for column, value in zip(columns, row, strict=True)]
        return tuple(codes) if has_choices(columns) else codes

    def observations_in(self, batch: Any) -> Any:
        return list(map(self.observation, _rows_in(batch))) if self.observations else batch

    def mask(self, row: Any) -> list[bool] | None:
        """From the columns that said what was allowed, which only a mapping has."""
        if not self.masks:
            return None
        names = list(filter(None, self.masks))
        if not hasattr(row, "keys"):
            raise CanterError(
                f"This policy needs {', '.join(names)} too, to know what is allowed. Give the "
                "columns as a mapping by name, or pass mask=."
            )
        cells = dict(zip(names, _cells_in(row, names), strict=True))
        return [name is None or _flag(name, cells[name]) for name in self.masks]

    def masks_in(self, batch: Any) -> list[Any] | None:
        return list(map(self.mask, _rows_in(batch))) if self.masks else None

    def action(self, action: Any) -> Any:
        """From a value of the space: an array of amounts, one choice, or else a list of both."""
        if not has_choices(self.actions):
            return action
        labels = [column.label_of(code) for column, code in zip(self.actions, action, strict=True)]
        return labels if len(labels) > 1 else labels[0]


def _cells_in(row: Any, names: Sequence[str]) -> list[Any]:
    given = {folded(key): key for key in row.keys()}  # noqa: SIM118 (It may be a Series.)
    for name in names:
        if name not in row and folded(name) not in given:
            raise CanterError(
                f"The observation has no {name}.{suggest(name, map(str, given.values()))} It needs "
                f"{', '.join(names)}."
            )
    return [row[name] if name in row else row[given[folded(name)]] for name in names]


def _rows_in(batch: Any) -> Any:
    """From a list of rows, a DataFrame, or a mapping of columns."""
    if not hasattr(batch, "keys"):
        return batch
    names = list(batch.keys())
    rows = zip(*(batch[name] for name in names), strict=True)
    return [dict(zip(names, row, strict=True)) for row in rows]


def _flag(name: str, cell: Any) -> bool:
    if (flag := FLAGS.get(folded(cell))) is None:
        raise CanterError(f"{name} is {cell!r}. Give 1 or 0, true or false, or yes or no.")
    return bool(flag)


def as_numbers(columns: Sequence[Column], leaves: Leaves) -> Leaves:
    """Leaves of codes, with the table's own numbers in their place. Any further leaves stay."""
    own = zip(columns, leaves, strict=False) if has_choices(columns) else ()
    numbers = [column.numbers_of(codes) for column, codes in own]
    return *numbers, *leaves[len(numbers) :]


def as_codes(columns: Sequence[Column], leaves: Leaves) -> Leaves:
    """The inverse of `as_numbers`."""
    own = zip(columns, leaves, strict=False) if has_choices(columns) else ()
    codes = [
        column.codes_of(numbers) if column.labels and not column.has_words else numbers
        for column, numbers in own
    ]
    return *codes, *leaves[len(codes) :]
