"""Tracks a policy's recent returns, and keeps its best weights."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from canter.collect.episodes import Episodes
from canter.evaluation.evaluator import Evaluation, success_rate
from canter.policy.arrays import Parameters
from canter.policy.policy import Policy
from canter.runs.folder import RunFolder
from canter.runs.policies import save_policy
from canter.runs.tensor_files import Snapshot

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
    def __init__(self, saved: Snapshot | None = None) -> None:
        saved = saved or {}
        self.episodes: int = saved.get("episodes", 0)
        self.best_score: float = saved.get("best_score", -math.inf)
        self.best_weights: Parameters = saved.get("best_weights", {})
        # [return, length, success] for each recent episode.
        self._recent: deque[list[float]] = deque(saved.get("recent", ()), RECENT_EPISODES)

    def snapshot(self) -> Snapshot:
        return {
            "episodes": self.episodes,
            "best_score": self.best_score,
            "best_weights": self.best_weights,
            "recent": list(self._recent),
        }

    def add(self, episodes: Episodes) -> None:
        self.episodes += len(episodes.rows)
        self._recent.extend(np.stack(episodes[1:], axis=1)[-RECENT_EPISODES:].tolist())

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

    def offer(self, policy: Policy, score: float) -> None:
        """Keep `policy` if it is the best so far. In a tie the later wins: it trained longer."""
        if score >= self.best_score:
            self.best_score, self.best_weights = score, policy._weights

    def offer_by_training(self, policy: Policy) -> None:
        """Offer `policy` with the score of its last 100 training episodes, if it has that many."""
        if len(self._recent) == RECENT_EPISODES:
            self.offer(policy, self.score)

    def save_policies(self, folder: RunFolder, name: str, last: Policy) -> None:
        """Write the last and the best policy. Before the first score, they are the same."""
        best = Policy(last._architecture, self.best_weights or last._weights)
        folder.check_links()
        save_policy(folder.policy_file(name, "last"), last)
        save_policy(folder.policy_file(name, "best"), best)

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

    def _mean(self, column: int) -> float:
        recent = self._recent
        return sum(row[column] for row in recent) / len(recent) if recent else math.nan
