"""Puts a table's rows in order, and finds where its episodes end."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from canter.errors import CanterError
from canter.logs.cells import read_values, without_gaps

_GAP = 1.5  # Times the usual step. A row is missing there.
_FEWEST_STEPS = 20  # That show an episode's own usual step.
_DAY = 86_400
_DIGITS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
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
    # Of several ways to read the times, the right one leaves the fewest gaps.
    orders = [_by_times(groups, own, times) for own in time_readings(times, groups, delimiter)]
    first, *others = sorted(orders, key=lambda own: own.is_last.sum())
    for other in others:
        is_tie = other.is_last.sum() == first.is_last.sum()
        if is_tie and not all(map(np.array_equal, first[:2], other[:2])):
            raise CanterError(
                f"{times.name} has dates such as {times.iloc[0]}, where the day or the month may "
                "come first. Save them as year-month-day."
            )
    return first


def _groups(ids: pd.Series) -> np.ndarray:
    cells = without_gaps(str(ids.name), ids)
    return pd.factorize(cells)[0]  # Ids such as aB and Ab differ, unlike words.


def _by_ids(groups: np.ndarray) -> Order:
    """An id that comes back begins another episode, as a shift's name does. But if the id changes
    every few rows, several episodes were logged side by side."""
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
            "order is unknown. Delete a repeated row, or give each episode an id of its own, in "
            "the column of --episode. If the clocks went back, give the times in UTC."
        )
    within = pd.Series(steps).where(is_same)
    own = within.groupby(groups[rows][1:])  # Two machines may log at different rates.
    usual = own.transform("median").where(own.transform("count") >= _FEWEST_STEPS, within.median())
    is_gap = (within > _GAP * usual).to_numpy()
    notes = [f"{is_gap.sum():,} gaps in {times.name} each cut an episode."] * bool(is_gap.any())
    return Order(rows, np.append(~is_same | is_gap, True), notes)


def time_readings(times: pd.Series, groups: np.ndarray, delimiter: str | None) -> list[np.ndarray]:
    """The times as numbers, in each way that they can be read."""
    name, cells = str(times.name), without_gaps(str(times.name), times)
    if cells.dtype.kind in "Mm":
        return [_seconds(cells)]
    if cells.dtype != "string" or cells.str.fullmatch(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?").all():
        numbers = read_values({name: cells}, delimiter, ())[name].numbers
        form = _DIGITS.get(len(first := f"{numbers[0]:.0f}"))
        if not (form and first.startswith(("19", "20")) and (numbers % 1 == 0).all()):
            return [numbers]
        dates = pd.to_datetime(
            pd.Series(numbers.astype(np.int64)).astype(str), errors="coerce", format=form
        )
        return [_seconds(dates)] if dates.notna().all() else [numbers]
    cells = cells.str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    if cells.str.fullmatch(r"\d+:\d\d(:\d\d(\.\d+)?)?").all():
        clock = pd.to_timedelta(cells.where(cells.str.count(":") == 2, cells + ":00"))
        return [_past_midnights(_seconds(clock), groups)]
    ways: list[dict] = [{"format": "ISO8601"}]
    if cells.head(1).str.fullmatch(_DATE_FIRST).all():  # Nobody puts the month before a full stop.
        ways = [{"dayfirst": True}] + [{"dayfirst": False}] * ("." not in cells.iloc[0][:3])
    found = [_dates(cells, **way) for way in ways]
    if cells.head(1).str.match(r"\d\d[./-]\d\d[./-]\d\d\b").all():
        found.append(_dates("20" + cells, yearfirst=True))
    if not any(own.notna().all() for own in found):  # Slow, but it reads the names of months.
        found += [_dates(cells, **way | {"format": "mixed"}) for way in ways]
    if whole := [own for own in found if own.notna().all()]:
        return list(map(_seconds, whole))
    row = min(found, key=lambda own: own.isna().sum()).isna().idxmax()
    raise CanterError(
        f"{name} is {cells[row][:40]!r} in row {row:,}, which Canter cannot read as a time. Give "
        "numbers, or times of one form, such as 2026-03-29 14:05:00."
    )


def _dates(cells: pd.Series, **way: Any) -> pd.Series:
    with warnings.catch_warnings(action="ignore"):
        return pd.to_datetime(cells, errors="coerce", utc=True, **way)


def _past_midnights(clock: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Times of day have no date. If they run forwards in the file, a leap back is a new day."""
    steps = pd.Series(clock).groupby(groups).diff()
    if (steps < 0).mean() > 0.25:
        return clock
    return clock + _DAY * (steps < -_DAY / 2).groupby(groups).cumsum().to_numpy()


def _seconds(times: pd.Series) -> np.ndarray:
    return (times - times.min()).dt.total_seconds().to_numpy(np.float64)
