"""The training loop: advance, log, evaluate, keep the best policy, and decide when to stop."""

import gc
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import repeat

import numpy as np

from canter.collect.episodes import Episodes
from canter.config.settings import RunSettings
from canter.errors import CanterError
from canter.policy.policy import Policy
from canter.runs.folder import RunFolder
from canter.runs.logs import RunLog
from canter.runs.policies import save_policy
from canter.training.display import Display, Status
from canter.training.evaluation import Evaluation, success_rate
from canter.training.interruption import Interrupted, deferred_signals
from canter.training.trainers import Trainer

Evaluate = Callable[[Mapping[str, Policy]], Mapping[str, Evaluation]]
RECENT_EPISODES = 100


@dataclass
class Standing:
    """How one policy is doing."""

    episodes: int = 0
    best_return: float = -math.inf
    recent: deque[list[float]] = field(default_factory=lambda: deque(maxlen=RECENT_EPISODES))

    def add(self, episodes: Episodes) -> None:
        self.episodes += len(episodes.rows)
        self.recent.extend(np.stack(episodes[1:], axis=1)[-RECENT_EPISODES:].tolist())

    @property
    def mean_return(self) -> float:
        return sum(row[0] for row in self.recent) / len(self.recent) if self.recent else math.nan

    def summary(self) -> dict[str, float]:
        _, lengths, success = np.array(self.recent or [[math.nan] * 3]).T
        return {
            "episodes": self.episodes,
            "mean_return": self.mean_return,
            "mean_length": float(lengths.mean()),
            "success_rate": success_rate(success),
        }


class Loop:
    def __init__(
        self,
        settings: RunSettings,
        trainer: Trainer,
        evaluate: Evaluate,
        folder: RunFolder,
        log: RunLog,
        display: Display,
    ) -> None:
        self.settings, self.trainer, self.evaluate = settings, trainer, evaluate
        self.folder, self.log, self.display = folder, log, display
        self.standings = {name: Standing() for name in folder.policy_names}
        self.steps = 0
        self.reached_target = False
        self._started = time.perf_counter()
        self._compiling_before = trainer.stopwatch.seconds["compile"]

    @property
    def progress(self) -> float:
        settings = self.settings
        episodes = sum(standing.episodes for standing in self.standings.values())
        shares = (
            self.steps / (settings.steps or math.inf),
            episodes / (settings.episodes or math.inf),
        )
        return min(max(shares), 1.0)

    @property
    def seconds(self) -> float:
        """Since the first step, without compiling."""
        compiling = self.trainer.stopwatch.seconds["compile"] - self._compiling_before
        return time.perf_counter() - self._started - compiling

    @property
    def steps_per_second(self) -> float:
        return self.steps / (self.seconds - self.trainer.stopwatch.seconds["evaluate"])

    def run(self) -> None:
        with deferred_signals() as signals, _old_objects_frozen():
            try:
                while self.progress < 1 and not self.reached_target and not signals:
                    self._advance(signals)
            finally:
                self.display.close()
                self._save_last()
        if signals:
            message = f"Stopped after {self.steps:,} steps. The policy is in {self.folder.path}."
            raise Interrupted(message, signals[0])

    def _advance(self, signals: list[int]) -> None:
        settings = self.settings
        next_log = _next_multiple(self.steps, settings.log_every)
        next_evaluation = _next_multiple(self.steps, settings.eval_every)
        pause_at = min(next_log, next_evaluation, settings.steps or math.inf)

        before = self.steps, self.seconds
        taken, episodes = self.trainer.advance(int(pause_at) - self.steps, self.progress)
        self.steps += taken
        self._check_weights()
        for name, ended in episodes.items():
            self.standings[name].add(ended)
            self._log_episodes(name, ended, *before)

        finished = self.progress >= 1
        evaluations: Mapping[str, Evaluation] = {}
        if settings.eval_every and (finished or self.steps >= next_evaluation):
            with self.trainer.stopwatch.timing("evaluate"):
                evaluations = self._evaluate()
        if self.steps >= pause_at:
            self.reached_target = self._has_reached_target(evaluations)
        stopping = finished or self.reached_target or bool(signals)
        if stopping or self.steps >= pause_at:
            for name in self.standings:
                self._log_metrics(name, evaluations.get(name))
        self.display.show(self._status(), final=stopping)

    def _evaluate(self) -> Mapping[str, Evaluation]:
        policies = {name: self.trainer.policy(name) for name in self.standings}
        evaluations = self.evaluate(policies)
        for name, evaluation in evaluations.items():
            save_policy(self.folder.policy_file(name, "last"), policies[name])
            # Of two with the same score, the later has trained for longer.
            if evaluation.mean_return >= self.standings[name].best_return:
                self.standings[name].best_return = evaluation.mean_return
                save_policy(self.folder.policy_file(name, "best"), policies[name])
        return evaluations

    def _has_reached_target(self, evaluations: Mapping[str, Evaluation]) -> bool:
        target = self.settings.target_return
        if target is None:
            return False
        if self.settings.eval_every:
            scores = [evaluation.mean_return for evaluation in evaluations.values()]
            return bool(scores) and min(scores) >= target
        return all(
            standing.episodes >= RECENT_EPISODES and standing.mean_return >= target
            for standing in self.standings.values()
        )

    def _check_weights(self) -> None:
        for name in self.standings:
            if not _is_finite(self.trainer.policy(name)):
                raise CanterError(
                    f"Training diverged by step {self.steps:,}: the weights are no longer finite, "
                    "and were not saved. Lower learning_rate, and keep normalize_observations "
                    "and normalize_rewards on."
                )

    def _save_last(self) -> None:
        """A policy that was never evaluated has no rival, so the last one is also the best."""
        for name, standing in self.standings.items():
            if self.steps and _is_finite(policy := self.trainer.policy(name)):
                save_policy(self.folder.policy_file(name, "last"), policy)
                if standing.best_return == -math.inf:
                    save_policy(self.folder.policy_file(name, "best"), policy)

    def _log_episodes(self, name: str, ended: Episodes, steps: int, seconds: float) -> None:
        """`steps` and `seconds` are from before the call in which these episodes ended."""
        if len(ended.rows):
            ends = steps + ended.rows + 1
            times = np.interp(ends, (steps, self.steps), (seconds, self.seconds)).round(3)
            columns = (column.tolist() for column in (times, *ended[1:]))
            self.log.write_episodes(zip(ends.tolist(), repeat(name), *columns, strict=False))

    def _log_metrics(self, name: str, evaluation: Evaluation | None) -> None:
        def scored(field: str) -> float:
            value = getattr(evaluation, field, None)
            return math.nan if value is None else value

        spent = self.trainer.stopwatch.seconds
        values = {
            "seconds": round(self.seconds, 3),
            **self.standings[name].summary(),
            "eval_return": scored("mean_return"),
            "eval_std": scored("std_return"),
            "eval_success_rate": scored("success_rate"),
            **self.trainer.metrics(name),
            "steps_per_second": round(self.steps_per_second),
            **{
                f"{part}_seconds": round(spent[part], 3)
                for part in ("collect", "learn", "evaluate")
            },
        }
        self.log.write_metrics(self.steps, name, values)

    def _status(self) -> Status:
        progress = 1.0 if self.reached_target else self.progress
        seconds_left = self.seconds * (1 - progress) / progress if progress else 0.0
        mean_return = sum(each.mean_return for each in self.standings.values()) / len(
            self.standings
        )
        return Status(progress, self.steps, self.steps_per_second, seconds_left, mean_return)


@contextmanager
def _old_objects_frozen() -> Iterator[None]:
    """Spare the garbage collector from walking all that JAX imported, again and again."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def _next_multiple(steps: int, interval: int | None) -> float:
    return (steps // interval + 1) * interval if interval else math.inf


def _is_finite(policy: Policy) -> bool:
    return all(np.isfinite(array).all() for array in policy._weights.values())
