"""From played episodes to their score."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from canter.collect.episodes import Episodes
from canter.collect.info import InfoNames, means_of
from canter.policy.arrays import concatenate
from canter.system.console import Warn


@dataclass(frozen=True)
class Evaluation:
    """The result of `canter.evaluate`. Returns are undiscounted sums of raw rewards.

    With many agents, each agent's episode has a return of its own.
    """

    mean_return: float
    std_return: float
    episodes: int  # Counts episodes of the environment, not of its agents.
    success_rate: float | None  # None unless the last `info` of an episode reports success.
    returns: tuple[float, ...] = field(repr=False)
    lengths: tuple[int, ...] = field(repr=False)
    by_policy: Mapping[str, "Evaluation"] = field(default_factory=dict, repr=False, hash=False)
    standard_error: float | None = None  # Of mean_return. None after a single episode.
    # The mean of each number in the `info` of the episodes' last steps.
    info: Mapping[str, float] = field(default_factory=dict, hash=False)


def evaluation_of(
    played: Mapping[str, Episodes], episodes: int, warn: Warn = lambda _: None
) -> Evaluation:
    """Score each policy's episodes. Episodes with the same `rows` were played in one game."""
    names = InfoNames(warn)

    def summary(ended: Episodes) -> Evaluation:
        returns, rate = ended.returns.astype(np.float64), success_rate(ended.success)
        return Evaluation(
            float(returns.mean()),
            float(returns.std()),
            episodes,
            None if math.isnan(rate) else rate,
            tuple(returns.tolist()),
            tuple(map(int, ended.lengths)),
            standard_error=standard_error(returns, ended.rows),
            info=means_of(map(names.kept, ended.info)),
        )

    by_policy = {name: summary(ended) for name, ended in played.items()}
    return replace(summary(concatenate(list(played.values()))), by_policy=by_policy)


def success_rate(success: np.ndarray) -> float:
    """Return NaN if no episode reported success. Otherwise one without it is a failure."""
    return math.nan if np.isnan(success).all() else float(np.mean(success == 1))


def standard_error(returns: np.ndarray, games: np.ndarray) -> float | None:
    """s / √n, where each game counts once: agents in one game share their luck."""
    totals = np.bincount(np.unique(games, return_inverse=True)[1], returns - returns.mean())
    if (count := len(totals)) < 2:
        return None
    return math.sqrt(count / (count - 1)) * math.hypot(*totals) / len(returns)
