"""Tracks a policy's recent returns, and keeps its best weights."""

import math
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from canter.collect.episodes import Episodes
from canter.collect.info import Info, InfoNames, means_of
from canter.config.common import AlgorithmSettings
from canter.envs.results import EPISODE_CHANGE, EPISODE_COST
from canter.evaluation.scoring import Evaluation, success_rate
from canter.policy.arrays import Parameters, take
from canter.policy.policy import Handover, Policy
from canter.runs.folder import RunFolder
from canter.runs.limits import LIMIT_COLUMNS, LimitScore, merit
from canter.runs.logs import CUT_COLUMN
from canter.runs.policies import save_policy
from canter.runs.tensor_files import Snapshot
from canter.system.console import Warn
from canter.training.recording.rare_losses import RareLosses

RECENT_EPISODES = 100


class Scores:
    def __init__(self, saved: Snapshot | None = None, warn: Warn = lambda _: None) -> None:
        saved = saved or {}
        self.episodes: int = saved.get("episodes", 0)
        self.best_score: float = saved.get("best_score", -math.inf)
        self.best_weights: Parameters = saved.get("best_weights", {})
        self._best_critic: Parameters = saved.get("best_critic", {})
        self._is_best_deterministic: bool | None = saved.get("is_best_deterministic")
        self.handover = Handover(**saved.get("handover", {}))  # Of the latest policy.
        # The weights and the critic that a run started from, until they can be compared.
        self.start: dict[str, Parameters] = saved.get("start", {})
        self._on_this_task_from: int = saved.get("on_this_task_from", 0)  # An episode's number.
        self.rare_losses = RareLosses(saved.get("rare_losses", {}))
        # [return, length, success] for each recent episode.
        self._recent: deque[list[float]] = deque(saved.get("recent", ()), RECENT_EPISODES)
        self._recent_info: deque[Info] = deque(saved.get("recent_info", ()), RECENT_EPISODES)
        self._recent_limits: deque[Info] = deque(saved.get("recent_limits", ()), RECENT_EPISODES)
        self._info_names = InfoNames(warn, saved.get("info_names", ()))

    def snapshot(self) -> Snapshot:
        return {
            "episodes": self.episodes,
            "best_score": self.best_score,
            "best_weights": self.best_weights,
            "best_critic": self._best_critic,
            "is_best_deterministic": self._is_best_deterministic,
            "handover": self.handover._asdict(),
            "start": self.start,
            "on_this_task_from": self._on_this_task_from,
            "rare_losses": self.rare_losses.snapshot(),
            "recent": list(self._recent),
            "recent_info": list(self._recent_info),
            "recent_limits": list(self._recent_limits),
            "info_names": list(self._info_names.names),
        }

    def add(self, episodes: Episodes, copies: int = 1) -> None:
        self.episodes += len(episodes.rows)
        longest = max(self.handover.longest_episode, int(episodes.lengths.max()))
        self.handover = self.handover._replace(longest_episode=longest)
        self.rare_losses.add(episodes.returns)
        latest = take(episodes, slice(-max(RECENT_EPISODES, copies), None))
        if (count := len(latest.rows)) > RECENT_EPISODES:
            # These may have ended in one step, and the copies with the highest numbers may differ.
            rows = np.random.default_rng(self.episodes).permutation(count)[:RECENT_EPISODES]
            latest = take(latest, np.sort(rows))
        self._recent.extend(np.stack(latest.columns, axis=1).tolist())
        self._recent_info.extend(map(self._info_names.kept, latest.info))
        for own in filter(None, latest.info) if self.has_limits else ():
            self._recent_limits.append(
                {key: own[key] for key in (EPISODE_COST, EPISODE_CHANGE) if key in own}
            )

    def set_limits(self, settings: AlgorithmSettings) -> None:
        limits: Any = {"cost_limit": settings.cost_limit, "smoothness": settings.smoothness}
        self.handover = self.handover._replace(**limits)

    @property
    def has_limits(self) -> bool:
        return self.handover.cost_limit is not None or self.handover.smoothness is not None

    @property
    def limits(self) -> LimitScore | None:
        """Of the recent episodes."""
        return LimitScore.of(self.handover, self._recent_limits) if self.has_limits else None

    @property
    def mean_return(self) -> float:
        return self._mean(0)

    @property
    def score(self) -> float:
        """The merit of the recent episodes, or NaN until the present task has had enough."""
        is_enough = (
            min(self.episodes - self._on_this_task_from, len(self._recent)) >= RECENT_EPISODES
        )
        return merit(self.mean_return, self.limits) if is_enough else math.nan

    @property
    def mean_length(self) -> float:
        return self._mean(1)

    def change_task(self, playing: int = 0) -> None:
        """Earlier returns, and those of the episodes now `playing`, compete with no later ones."""
        self.best_score, self.best_weights = -math.inf, {}
        self._on_this_task_from, self.rare_losses = self.episodes + playing, RareLosses({})

    def forget_scores(self) -> None:
        """As `change_task`, and the recent episodes also leave the reports."""
        self.change_task()
        self._recent.clear()
        self._recent_info.clear()
        self._recent_limits.clear()

    def current(self, policy: Policy) -> Policy:
        """The trainer's latest policy, as it would be handed over."""
        return policy._with(**self.handover._asdict())

    def is_as_good(self, score: float) -> bool:
        """As the highest score so far, for all that a score can tell."""
        return score >= self.best_score - self.rare_losses.cost

    def offer(self, policy: Policy, score: float) -> None:
        """Keep `policy` if it is the best so far. In a tie the later wins: it trained longer."""
        if self.is_as_good(score):
            self.keep(policy, max(score, self.best_score))

    def keep(self, policy: Policy, score: float) -> None:
        self.best_score, self.best_weights = score, policy._weights
        self._best_critic = policy._critic
        self._is_best_deterministic = policy._handover.deterministic

    def best(self, last: Policy) -> Policy:
        """Before the first score, that is the last policy."""
        if not self.best_weights:
            return last
        handover = self.handover._replace(deterministic=self._is_best_deterministic)
        return Policy(last._architecture, self.best_weights, self._best_critic, handover)

    def offer_by_training(self, current: Callable[[], Policy]) -> None:
        if self.is_as_good(self.score):
            self.offer(current(), self.score)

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
            **self._limit_columns(evaluation.limits if evaluation else None),
        } | (
            {CUT_COLUMN: evaluation.cut_episodes} if evaluation and evaluation.cut_episodes else {}
        )

    def info(self, evaluation: Evaluation | None = None) -> dict[str, float]:
        """The environment's own numbers, as columns of metrics.csv."""
        means, names = means_of(self._recent_info), self._info_names
        scored = names.kept(evaluation.info) if evaluation else {}
        return {f"info/{name}": means.get(name, math.nan) for name in names.names} | {
            f"eval_info/{name}": scored.get(name, math.nan) for name in names.names
        }

    def _limit_columns(self, scored: LimitScore | None) -> dict[str, float]:
        columns, recent = {}, self.limits
        for setting, names in LIMIT_COLUMNS.items():
            if (limit := getattr(self.handover, setting)) is not None:
                columns[setting] = limit
                columns |= {name: getattr(recent, name, None) for name in names}
                columns |= {f"eval_{name}": getattr(scored, name, None) for name in names}
        return {name: math.nan if value is None else value for name, value in columns.items()}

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
        if any(own.is_as_good(score) for own in scores.values()):
            for name, own in scores.items():
                own.keep(policies[name], max(score, own.best_score))
