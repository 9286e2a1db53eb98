"""From played episodes to their score."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from canter.collect.episodes import Episodes
from canter.collect.info import InfoNames, means_of
from canter.envs.opponents.arena import Result
from canter.envs.results import CUT
from canter.policy.arrays import concatenate
from canter.policy.policy import Handover
from canter.runs.baselines import BaselineScore
from canter.runs.limits import LimitScore, merit
from canter.system.console import Warn

RATES = ("win_rate", "draw_rate", "loss_rate")


@dataclass(frozen=True)
class Evaluation:
    """The result of `canter.evaluate`. Returns are undiscounted sums of raw rewards.

    With many agents, each agent's episode has a return of its own.
    """

    mean_return: float
    std_return: float
    episodes: int  # Counts episodes of the environment, not of its agents.
    success_rate: float | None  # None unless the `info` of an episode reports success.
    returns: tuple[float, ...] = field(repr=False)
    lengths: tuple[int, ...] = field(repr=False)
    by_policy: Mapping[str, "Evaluation"] = field(default_factory=dict, repr=False, hash=False)
    standard_error: float | None = None  # Of mean_return. None after a single episode.
    # The mean of each number in the `info` of the episodes' last steps.
    info: Mapping[str, float] = field(default_factory=dict, hash=False)
    # The shares of the games, if they were against an opponent.
    win_rate: float | None = field(default=None, repr=False)
    draw_rate: float | None = field(default=None, repr=False)
    loss_rate: float | None = field(default=None, repr=False)
    # How many episodes would not end, and were cut off. Above 0, the returns are only partial.
    cut_episodes: int = 0
    deterministic: bool = field(default=True, repr=False)  # False if the actions were sampled.
    baseline: BaselineScore | None = field(default=None, repr=False)  # If one was given.
    limits: LimitScore | None = field(default=None, repr=False)  # If the policy has any.
    _by_game: tuple[float, ...] = field(default=(), repr=False, compare=False)  # Mean returns.
    _results: tuple[Result, ...] = field(default=(), repr=False, compare=False)

    @property
    def _merit(self) -> float:
        return merit(self.mean_return, self.limits)


def evaluation_of(
    played: Mapping[str, Episodes],
    episodes: int,
    warn: Warn = lambda _: None,
    deterministic: bool = True,
    limits: Handover | None = None,
) -> Evaluation:
    """Score each policy's episodes. Episodes with the same `rows` were played in one game."""
    names = InfoNames(warn)

    def summary(ended: Episodes) -> Evaluation:
        returns, rate = ended.returns.astype(np.float64), success_rate(ended.success)
        games = np.unique(ended.rows, return_inverse=True)[1]
        return Evaluation(
            float(returns.mean()),
            float(returns.std()),
            episodes,
            None if math.isnan(rate) else rate,
            tuple(returns.tolist()),
            tuple(map(int, ended.lengths)),
            standard_error=standard_error(returns, ended.rows),
            info=means_of(map(names.kept, ended.info)),
            cut_episodes=len(
                {game for game, own in zip(games, ended.info, strict=True) if own and CUT in own}
            ),
            deterministic=deterministic,
            limits=limits and LimitScore.of(limits, list(filter(None, ended.info))),
            _by_game=tuple((np.bincount(games, returns) / np.bincount(games)).tolist()),
        )

    by_policy = {name: summary(ended) for name, ended in played.items()}
    return replace(summary(concatenate(list(played.values()))), by_policy=by_policy)


def with_results(evaluation: Evaluation, results: Sequence[Result]) -> Evaluation:
    by_policy = {
        name: with_results(own, [result for result in results if name in result.behaviors])
        for name, own in evaluation.by_policy.items()
    }
    shares: Any = shares_of([result.margin for result in results])
    return replace(evaluation, by_policy=by_policy, _results=tuple(results), **shares)


def shares_of(margins: Collection[float]) -> dict[str, float]:
    """Each of RATES, or nothing if there were no games."""
    signs = np.sign(list(margins))
    shares = zip(RATES, (1, 0, -1), strict=True) if margins else ()
    return {name: float(np.mean(signs == sign)) for name, sign in shares}


def success_rate(success: np.ndarray) -> float:
    """Return NaN if no episode reported success. Otherwise one without it is a failure."""
    return math.nan if np.isnan(success).all() else float(np.mean(success == 1))


def standard_error(returns: np.ndarray, games: np.ndarray) -> float | None:
    """s / √n, where each game counts once: agents in one game share their luck."""
    totals = np.bincount(np.unique(games, return_inverse=True)[1], returns - returns.mean())
    if (count := len(totals)) < 2:
        return None
    return math.sqrt(count / (count - 1)) * math.hypot(*totals) / len(returns)
