"""Puts a table's rows in order, and finds where its episodes end."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

from canter.errors import CanterError
from canter.logs.cells import as_words, read_values, without_gaps

_GAP = 1.5  # Times the usual step. A row is missing there.
_DATE_FIRST = r"\d{1,2}([./-])\d{1,2}[./-]\d{2,4}\b.*"


class Order(NamedTuple):
    rows: np.ndarray  # Places in the table, one episode after another.
    is_last: np.ndarray  # For each of those.
    notes: list[str]


def in_order(
    count: int, ids: pd.Series | None, times: pd.Series | None, delimiter: str | None
) -> Order:
    groups = np.zeros(count, int) if ids is None else _groups(ids)
    if times is None:
        return _by_ids(groups)
    first, *others = (_by_times(groups, own, times) for own in _readings(times, delimiter))
    for other in others:
        if not all(map(np.array_equal, first[:2], other[:2])):
            raise CanterError(
                f"{times.name} has dates such as {times.iloc[0]}, where the day or the month may "
                "come first. Save them as year-month-day."
            )
    return first


def _groups(ids: pd.Series) -> np.ndarray:
    cells = without_gaps(str(ids.name), ids)
    return pd.factorize(as_words(cells).numbers if cells.dtype == "string" else cells)[0]


def _by_ids(groups: np.ndarray) -> Order:
    """An id that comes back begins another episode, as a shift's name does. But if the id changes
    at most rows, several episodes were logged side by side."""
    is_last = np.append(groups[1:] != groups[:-1], True)
    if is_last.sum() == groups.max() + 1:
        return Order(np.arange(len(groups)), is_last, [])
    if is_last.mean() <= 0.25:
        return Order(
            np.arange(len(groups)), is_last, ["An id that comes back begins a new episode."]
        )
    rows = np.argsort(groups, kind="stable")
    note = "The episodes' rows are mixed, so each id's rows are taken together."
    return Order(rows, np.diff(groups[rows], append=-1) != 0, [note])


def _by_times(groups: np.ndarray, seconds: np.ndarray, times: pd.Series) -> Order:
    rows = np.lexsort((seconds, groups))
    steps, is_same = np.diff(seconds[rows]), np.diff(groups[rows]) == 0
    if len(twice := np.flatnonzero(is_same & (steps == 0))):
        first, second = times.index[rows[twice[0] : twice[0] + 2]]
        raise CanterError(
            f"Rows {first:,} and {second:,} have the same {times.name}, {times[first]}, so their "
            "order is unknown. Delete a repeated row, or tell them apart with --episode. If the "
            "clocks went back, give the times in UTC."
        )
    usual = np.median(steps[is_same]) if is_same.any() else np.inf
    is_gap = is_same & (steps > _GAP * usual)
    notes = [f"{is_gap.sum():,} gaps in {times.name} each cut an episode."] * bool(is_gap.any())
    return Order(rows, np.append(~is_same | is_gap, True), notes)


def _readings(times: pd.Series, delimiter: str | None) -> list[np.ndarray]:
    """The times as numbers, in each way that they can be read."""
    name, cells = str(times.name), without_gaps(str(times.name), times)
    if cells.dtype.kind in "Mm":
        return [_seconds(cells)]
    if cells.dtype != "string" or cells.str.fullmatch(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?").all():
        return [read_values({name: cells}, delimiter, ())[name].numbers]
    if cells.str.fullmatch(r"\d+:\d\d(:\d\d(\.\d+)?)?").all():
        clock = pd.to_timedelta(cells.where(cells.str.count(":") == 2, cells + ":00"))
        return [_seconds(clock)]
    ways: list[dict] = [{"format": "ISO8601"}]
    if cells.head(1).str.fullmatch(_DATE_FIRST).all():  # Nobody puts the month before a full stop.
        ways = [{"dayfirst": True}] + [{"dayfirst": False}] * ("." not in cells.iloc[0][:3])
    with warnings.catch_warnings(action="ignore"):
        read = [pd.to_datetime(cells, errors="coerce", utc=True, **way) for way in ways]
    if whole := [own for own in read if own.notna().all()]:
        return list(map(_seconds, whole))
    row = min(read, key=lambda own: own.isna().sum()).isna().idxmax()
    raise CanterError(
        f"{name} is {cells[row][:40]!r} in row {row:,}, which Canter cannot read as a time. Give "
        "numbers, or times of one form, such as 2026-03-29 14:05:00."
    )


def _seconds(times: pd.Series) -> np.ndarray:
    return (times - times.min()).dt.total_seconds().to_numpy(np.float64)
