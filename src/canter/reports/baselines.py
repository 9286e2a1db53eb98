"""How a group's runs did against random play, and against the user's baselines."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from canter.reports.statistics import interquartile_mean, interval
from canter.runs.baselines import BaselineScore


class GroupBaseline(NamedTuple):
    """Interquartile means over the runs that met one player."""

    name: str
    title: str
    runs: int
    score: float  # That player's.
    difference: float
    interval: list[float] | None  # Over the runs, or for a single run over its episodes.
    cut_episodes: int


def summarized(baselines: Sequence[BaselineScore]) -> list[GroupBaseline]:
    names = dict.fromkeys(own.name for own in baselines)
    found = [_summary([own for own in baselines if own.name == name]) for name in names]
    titles = Counter(own.title for own in found)  # Files of one name need their folders.
    return [own._replace(title=own.name) if titles[own.title] > 1 else own for own in found]


def _summary(met: Sequence[BaselineScore]) -> GroupBaseline:
    first, figures = met[0], np.array([(own.mean_return, own.difference) for own in met])
    ends = interval(figures[:, 1]).tolist() if len(met) > 1 else first.interval
    score, difference = interquartile_mean(figures).tolist()
    cut = sum(own.cut_episodes for own in met)
    is_over = any(own.limits and own.limits.within_limits is False for own in met)
    title = first.title + " (over the limit)" * is_over
    return GroupBaseline(first.name, title, len(met), score, difference, ends and list(ends), cut)
