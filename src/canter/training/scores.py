"""Tracks a policy's recent returns, and keeps its best weights."""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from canter.collect.episodes import Episodes
from canter.collect.info import Info, InfoNames, means_of
from canter.evaluation.scoring import Evaluation, success_rate
from canter.policy.arrays import Parameters, take
from canter.policy.policy import Policy
from canter.runs.folder import RunFolder
from canter.runs.policies import save_policy
from canter.runs.tensor_files import Snapshot
from canter.system.console import Warn

RECENT_EPISODES = 100
_OUTLIER_FACTOR = 1e4  # A return this many times the usual size is an outlier.


def score_of(returns: Sequence[float]) -> tuple[float, float | None]:
    """Return the mean, with outliers clipped to the usual size, and the first outlier or None.

    One huge reward would otherwise decide the best policy for the rest of the run.
    """
    sizes = sorted(map(abs, returns))
    usual = sizes[(len(sizes) - 1) * 3 // 4]
    outliers = [value for value in returns if abs(value) > _OUTLIER_FACTOR * usual > 0]
    if not outliers:
        return sum(returns) / len(returns), None
    limited = (math.copysign(usual, value) if value in outliers else value for value in returns)
    return sum(limited) / len(returns), outliers[0]


class Scores:
    def __init__(self, saved: Snapshot | None = None, warn: Warn = lambda _: None) -> None:
        saved = saved or {}
        self.episodes: int = saved.get("episodes", 0)
        self.best_score: float = saved.get("best_score", -math.inf)
        self.best_weights: Parameters = saved.get("best_weights", {})
        self._best_critic: Parameters = saved.get("best_critic", {})
        # [return, length, success] for each recent episode.
        self._recent: deque[list[float]] = deque(saved.get("recent", ()), RECENT_EPISODES)
        self._recent_info: deque[Info] = deque(saved.get("recent_info", ()), RECENT_EPISODES)
        self._info_names = InfoNames(warn, saved.get("info_names", ()))

    def snapshot(self) -> Snapshot:
        return {
            "episodes": self.episodes,
            "best_score": self.best_score,
            "best_weights": self.best_weights,
            "best_critic": self._best_critic,
            "recent": list(self._recent),
            "recent_info": list(self._recent_info),
            "info_names": list(self._info_names.names),
        }

    def add(self, episodes: Episodes) -> None:
        self.episodes += len(episodes.rows)
        latest = take(episodes, slice(-RECENT_EPISODES, None))
        self._recent.extend(np.stack(latest.columns, axis=1).tolist())
        self._recent_info.extend(map(self._info_names.kept, latest.info))

    @property
    def mean_return(self) -> float:
        return self._mean(0)

    @property
    def score(self) -> float:
        """The mean return of the recent training episodes, with outliers clipped."""
        return score_of([row[0] for row in self._recent])[0] if self._recent else math.nan

    @property
    def mean_length(self) -> float:
        return self._mean(1)

    def forget_scores(self) -> None:
        """Forget the best policy and the recent episodes, because the task has changed."""
        self.best_score, self.best_weights = -math.inf, {}
        self._recent.clear()
        self._recent_info.clear()

    def offer(self, policy: Policy, score: float) -> None:
        """Keep `policy` if it is the best so far. In a tie the later wins: it trained longer."""
        if score >= self.best_score:
            self.keep(policy, score)

    def keep(self, policy: Policy, score: float) -> None:
        self.best_score, self.best_weights = score, policy._weights
        self._best_critic = policy._critic

    def best(self, last: Policy) -> Policy:
        """Before the first score, that is the last policy."""
        if not self.best_weights:
            return last
        return Policy(last._architecture, self.best_weights, self._best_critic)

    def offer_by_training(self, current: Callable[[], Policy]) -> None:
        """Offer the current policy with the score of the last 100 training episodes, if there
        are that many."""
        if len(self._recent) == RECENT_EPISODES and (score := self.score) >= self.best_score:
            self.offer(current(), score)

    def save_policies(self, folder: RunFolder, name: str, last: Policy) -> None:
        folder.check_links()
        save_policy(folder.policy_file(name, "last"), last)
        save_policy(folder.policy_file(name, "best"), self.best(last))

    def summary(self, evaluation: Evaluation | None = None) -> dict[str, float]:
        def scored(field: str) -> float:
            value = getattr(evaluation, field, None)
            return math.nan if value is None else value

        return {
            "episodes": self.episodes,
            "mean_return": self.mean_return,
            "mean_length": self.mean_length,
            "success_rate": success_rate(np.array([row[2] for row in self._recent])),
            "eval_return": scored("mean_return"),
            "eval_std": scored("std_return"),
            "eval_success_rate": scored("success_rate"),
        }

    def info(self, evaluation: Evaluation | None = None) -> dict[str, float]:
        """The environment's own numbers, as columns of metrics.csv."""
        means, names = means_of(self._recent_info), self._info_names
        scored = names.kept(evaluation.info) if evaluation else {}
        return {f"info/{name}": means.get(name, math.nan) for name in names.names} | {
            f"eval_info/{name}": scored.get(name, math.nan) for name in names.names
        }

    def _mean(self, column: int) -> float:
        recent = self._recent
        return sum(row[column] for row in recent) / len(recent) if recent else math.nan


class Judge:
    """Chooses the best policies of a run."""

    def after_training(self, name: str, scores: Scores, current: Callable[[], Policy]) -> None:
        """Called when episodes have ended, in a run that has nothing to evaluate on."""
        scores.offer_by_training(current)

    def after_evaluation(
        self, policies: Mapping[str, Policy], scores: Mapping[str, Scores], score: float
    ) -> None:
        # Policies that play together have learned each other's ways, so they win as a team.
        for name, own in scores.items():
            own.offer(policies[name], score)
