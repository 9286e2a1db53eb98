"""Logs that have been read, and what the user says of a table."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from canter.demonstrations.recording import Recording
from canter.envs.contract import Behavior
from canter.policy.columns import Columns


class Log(NamedTuple):
    behavior: Behavior
    columns: Columns | None  # None where the spaces are an environment's.
    steps: Recording
    notes: Sequence[str] = ()  # How it was read.
    warnings: Sequence[str] = ()


class TableOptions(NamedTuple):
    """The arguments of `canter.offline` that have these names."""

    observations: Sequence[str] = ()
    actions: Sequence[str] = ()
    reward: str | None = None
    episode: str | None = None
    time: str | None = None
    terminated: str | None = None
    choices: Sequence[str] = ()
    amounts: Sequence[str] = ()
    bounds: Mapping[str, tuple[float, float]] = {}
    masks: Mapping[str, str] = {}
    sheet: str | None = None
    outliers: Sequence[str] = ()
    truncated: str | None = None
