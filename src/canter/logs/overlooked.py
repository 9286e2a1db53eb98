"""Stops where a column that the user has not named shows that the rows would be read wrongly."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress

import numpy as np
import pandas as pd

from canter.errors import CanterError
from canter.logs.cells import as_flags, read_values
from canter.logs.episodes import time_readings

ROLES = ("episode", "time", "terminated", "truncated")
_ROWS = 5_000  # That are looked at.
_EPISODE = re.compile(r"(episode|ep|trajectory|traj|rollout)[ _-]?(id|no|number|index|idx)?", re.I)
_TIME = re.compile(r"t|(time[ _-]?)?step|tick|(date[ _-]?)?time([ _-]?stamp)?|date", re.I)
_DATE = re.compile(r"\d{1,4}([./-])\d{1,2}\1\d{1,4}\b.*")
_END = re.compile(r"(is[ _-]?)?(done|terminal|terminated|termination)s?", re.I)
_CUT = re.compile(r"trunc|time[ _-]?(out|limit)", re.I)


def refuse_overlooked(
    others: Mapping[str, pd.Series], roles: Collection[str], rows: pd.Index, ended: np.ndarray
) -> None:
    """`roles` are those that the user has said nothing about. `rows` are the file's, in the order
    in which they will be learned, and `ended` marks each episode's last one."""
    rows, ended = rows[:_ROWS], ended[:_ROWS]
    tests = {
        "episode": (_changes_within_episodes, "changes within what would be read as one episode"),
        "time": (_runs_backwards, "does not run forwards from one row to the next"),
        "terminated": (_marks_real_ends, "seems to mark the episodes that really ended"),
        "truncated": (_marks_other_cuts, "seems to mark where episodes were cut short"),
    }
    for role in roles:
        shows, finding = tests[role]
        for name, column in others.items():
            is_found = False
            # A column that cannot be read in this way, such as one of bytes, shows nothing.
            with suppress(CanterError, TypeError, ValueError):
                is_found = shows(name, column.loc[rows].rename(name), ended)
            if is_found:
                raise CanterError(
                    f"The column {name} {finding}. Give --{role} {name!r} to use it, or --{role} "
                    "none if it means something else."
                )


def _changes_within_episodes(name: str, cells: pd.Series, ended: np.ndarray) -> bool:
    if not _EPISODE.fullmatch(name):
        return False
    return bool((np.diff(pd.factorize(cells.astype(str))[0]) != 0)[~ended[:-1]].any())


def _runs_backwards(name: str, cells: pd.Series, ended: np.ndarray) -> bool:
    """As in a file that is saved newest first, or sorted by another column."""
    is_date = cells.dtype.kind == "M" or _DATE.fullmatch(str(cells.iloc[0]))
    if not (is_date or _TIME.fullmatch(name)) or ended[:-1].all():
        return False
    readings = time_readings(cells, np.cumsum(np.roll(ended, 1)), None)
    steps = (np.diff(own)[~ended[:-1]] for own in readings)
    return all(3 * (own < 0).sum() > (own > 0).sum() for own in steps)


def _flagged(name: str, cells: pd.Series) -> np.ndarray:
    """The places that are 1, if this is a column of both 0 and 1."""
    flags = np.zeros(0)
    if cells.astype(str).nunique() == 2:
        flags = as_flags(read_values({name: cells}, None, ())[name])
    return np.flatnonzero(flags * np.isin(flags, (0, 1)).all())


def _marks_other_cuts(name: str, cells: pd.Series, ended: np.ndarray) -> bool:
    return bool(_CUT.search(name)) and not ended[_flagged(name, cells)].all()


def _marks_real_ends(name: str, cells: pd.Series, ended: np.ndarray) -> bool:
    places, ends = _flagged(name, cells), np.flatnonzero(ended)
    if _CUT.search(name) or not len(places):
        return False
    if np.array_equal(places, ends) and np.ptp(np.diff(ends, prepend=-1)) == 0:
        return False  # Episodes of one length were all cut by a time limit.
    return bool(_END.fullmatch(name) or (len(places) >= 3 and ended[places].all()))
