"""The training loop: advance, then look (evaluate, log, decide whether to stop), then save."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from canter.algorithms.ppo import KL_COEFFICIENT_LIMITS
from canter.collect.episodes import Episodes
from canter.config.settings import RunSettings
from canter.evaluation.evaluator import Evaluation
from canter.policy.policy import Policy
from canter.runs.checkpoints import save_checkpoint
from canter.runs.folder import RunFolder
from canter.runs.logs import RunLog
from canter.runs.tensor_files import Snapshot
from canter.system.console import Console, Status
from canter.system.files import RefusedError
from canter.system.guard import Guard
from canter.training.garbage import old_objects_frozen
from canter.training.scores import RECENT_EPISODES, Scores, score_of
from canter.training.trainer import Trainer

Evaluate = Callable[[Mapping[str, Policy]], Evaluation]
Callback = Callable[[dict[str, Any]], Any]

# By default checkpoints are this far apart, or further if that keeps them to 1% of the run.
_SECONDS_BETWEEN_CHECKPOINTS, _MOST_TIME_ON_CHECKPOINTS = 180.0, 0.01
_ACTIVITIES = ("collect", "learn", "evaluate", "checkpoint")
_ROWS_AT_KL_CAP = 10  # Of metrics.csv, one after another, before a warning.


@dataclass
class Position:
    """Where a run stands."""

    steps: int = 0
    looked_at: int = 0  # The steps at the last look. Behind `steps` if that was interrupted.
    evaluation_steps: int = 0
    seconds: float = 0.0
    stopped_by: str | None = None  # "target" or "callback", where it ended early.


class Loop:
    def __init__(
        self,
        settings: RunSettings,
        trainer: Trainer,
        evaluate: Evaluate | None,
        callback: Callback | None,
        folder: RunFolder,
        console: Console,
        guard: Guard,
        saved: Snapshot | None,
    ) -> None:
        """Without `evaluate`, the best policy is the one that did best in training."""
        self.settings, self.trainer, self.folder = settings, trainer, folder
        self._evaluate, self._callback = evaluate, callback
        self._console, self._guard = console, guard
        saved = saved or {}
        self.position = Position(**saved.get("position", {}))
        # A game's behaviour may be slow to appear again after a resume. Its standing waits here.
        self._absent = {name: Scores(own) for name, own in saved.get("standings", {}).items()}
        self.standings: dict[str, Scores] = {}
        self._greet_new_policies()
        trainer.stopwatch.seconds.update(saved.get("seconds", {}))
        self._log_lengths = saved.get("log_lengths")
        self.checkpointed_at = self.position.steps if saved else None
        self._rows_at_kl_cap: Counter[str] = Counter()
        self._warned_of: set[str] = set()

    @property
    def progress(self) -> float:
        steps, episodes = self.settings.steps or math.inf, self.settings.episodes or math.inf
        ended = sum(standing.episodes for standing in (self._absent | self.standings).values())
        return min(max(self.position.steps / steps, ended / episodes), 1.0)

    @property
    def steps_per_second(self) -> float:
        spent = self.trainer.stopwatch.seconds
        training = self.position.seconds - spent["evaluate"] - spent["checkpoint"]
        return self.position.steps / max(training, 1e-9)

    @property
    def has_ended(self) -> bool:
        return self.progress >= 1 or self.position.stopped_by is not None

    def run(self) -> None:
        with self.running():
            while not self.has_ended and self._guard.signal_number is None:
                self.turn()
        if not self.has_ended:
            self._guard.raise_if_signalled()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around the turns. Leaving saves a checkpoint, unless an error has torn the state."""
        columns = {key: None for name in self.standings for key in self._row(name, None)}
        last_steps = {"episodes": self.position.steps, "metrics": self.position.looked_at}
        self.log = RunLog(self.folder, columns, self._log_lengths, last_steps)
        for problem in self.log.problems:
            self._console.warn(problem)
        self._origin = time.perf_counter() - self.position.seconds
        self._checkpoint_due = time.perf_counter() + _SECONDS_BETWEEN_CHECKPOINTS
        with closing(self.log), closing(self._console), old_objects_frozen():
            try:
                if self.position.looked_at < self.position.steps:
                    self._look()
                yield
            except BaseException as error:
                if self._guard.left_state_whole(error) and self.position.steps:
                    self.checkpoint()
                raise
            if self.position.steps:
                self.checkpoint(is_last=self.has_ended)

    def turn(self) -> None:
        before = self.position.steps
        self._advance()
        self._look()
        if every := self.settings.checkpoint_every:
            is_due = self.position.steps >= next_multiple(before, every)
        else:
            is_due = time.perf_counter() >= self._checkpoint_due
        if is_due and not self.has_ended:
            self.checkpoint()
        self._console.show(self._status(), final=self.has_ended)

    def _greet_new_policies(self) -> None:
        for name in self.trainer.names[len(self.standings) :]:
            self.standings[name] = self._absent.pop(name, Scores())

    def _advance(self) -> None:
        settings, position = self.settings, self.position
        intervals = settings.log_every, settings.eval_every, settings.checkpoint_every
        pauses = [next_multiple(position.steps, interval) for interval in intervals]
        room = int(min(*pauses, settings.steps or math.inf)) - position.steps
        before = position.steps, position.seconds
        taken, episodes = self.trainer.advance(room, self.progress)
        position.steps += taken
        self._greet_new_policies()
        self._tick()
        for name, ended in episodes.items():
            if len(ended.rows):
                self.standings[name].add(ended)
                self._log_episodes(name, ended, *before)
                if self._evaluate is None:
                    self.standings[name].offer_by_training(self.trainer.policy(name))

    def _look(self) -> None:
        settings, position = self.settings, self.position

        def has_passed(interval: int | None) -> bool:
            return position.steps >= next_multiple(position.looked_at, interval)

        finished, evaluation = self.progress >= 1, None
        if finished or (has_passed(settings.eval_every) and self._can_afford_evaluation()):
            evaluation = self._evaluate_and_keep_best()
        if finished or evaluation or has_passed(settings.log_every):
            if self._has_reached_target(evaluation):
                position.stopped_by = "target"
            if self._callback_says_stop(evaluation) and not self.has_ended:
                evaluation = evaluation or self._evaluate_and_keep_best()
                position.stopped_by = "callback"
            for name in self.standings:
                row = self._row(name, evaluation)
                self.log.write_metrics(position.steps, name, row)
                self._watch_kl_coefficient(name, row.get("kl_coefficient", 0.0))
        position.looked_at = position.steps

    def _watch_kl_coefficient(self, name: str, coefficient: float) -> None:
        cap, rows = KL_COEFFICIENT_LIMITS[1], self._rows_at_kl_cap
        rows[name] = rows[name] + 1 if coefficient >= cap else 0
        if rows[name] >= _ROWS_AT_KL_CAP:
            self._warn_once(
                "kl",
                f"kl_coefficient has stayed at its cap of {cap:,.0f} for {rows[name]} rows of "
                "metrics.csv: updates pass kl_target however hard they are penalised, and the "
                "penalty drowns out the reward. Raise kl_target, or lower learning_rate.",
            )

    def _warn_once(self, subject: str, text: str) -> None:
        if subject not in self._warned_of:
            self._warned_of.add(subject)
            self._console.warn(text)

    def _can_afford_evaluation(self) -> bool:
        """Judged by steps and not by seconds, so that a run can be repeated."""
        settings, position = self.settings, self.position
        if settings.eval_budget is None:
            return True
        lengths = [each.mean_length for each in self.standings.values() if each.episodes]
        expected = (settings.eval_episodes or 0) * max(lengths, default=position.steps)
        return position.evaluation_steps + expected <= settings.eval_budget * position.steps

    def _evaluate_and_keep_best(self) -> Evaluation | None:
        if self._evaluate is None or not self.settings.eval_every:
            return None
        policies = {name: self.trainer.policy(name) for name in self.standings}
        with self.trainer.stopwatch.timing("evaluate"):
            evaluation = self._evaluate(policies)
            score, outlier = score_of(evaluation.returns)
            if outlier is not None:
                self._warn_once(
                    "outlier",
                    f"An episode of the evaluation at step {self.position.steps:,} has a return of "
                    f"{outlier:g}, far beyond the others. It counts as an ordinary one in the "
                    "choice of the best policy. Check the environment.",
                )
            # Policies that play together have learned each other's ways, so they win as a team.
            for name, standing in self.standings.items():
                standing.offer(policies[name], score)
            if self.checkpointed_at is not None:
                self._save_policies()
        if self.checkpointed_at is None:  # Policies on the disk always have a run to resume.
            self.checkpoint()
        self.position.evaluation_steps += sum(evaluation.lengths)
        self._tick()
        return evaluation

    def _has_reached_target(self, evaluation: Evaluation | None) -> bool:
        target = self.settings.target_return
        if target is None:
            return False
        if self.settings.eval_every:
            return evaluation is not None and score_of(evaluation.returns)[0] >= target
        return all(
            standing.episodes >= RECENT_EPISODES and standing.score >= target
            for standing in self.standings.values()
        )

    def _callback_says_stop(self, evaluation: Evaluation | None) -> bool:
        if self._callback is None:
            return False
        rows = [
            {"step": self.position.steps, "policy": name, **self._row(name, evaluation)}
            for name in self.standings
        ]
        with self._guard.environment(timed=False):  # The user's code may fail, and nothing is lost.
            return any([self._callback(row) for row in rows])  # noqa: C419 (each row is passed)

    def _save_policies(self, is_needed: bool = False) -> None:
        for name, standing in self.standings.items():
            try:
                standing.save_policies(self.folder, name, self.trainer.policy(name))
            except RefusedError as error:  # Checkpoints hold them too, and the next save may do.
                if is_needed:
                    raise
                self._warn_once("policies", f"{error} That policy is out of date for now.")

    def checkpoint(self, is_last: bool = False) -> None:
        started = time.perf_counter()
        with self.trainer.stopwatch.timing("checkpoint"):
            standings = self._absent | self.standings
            snapshot = {
                "trainer": self.trainer.snapshot(),
                "position": asdict(self.position),
                "standings": {name: each.snapshot() for name, each in standings.items()},
                "seconds": dict(self.trainer.stopwatch.seconds),
                "log_lengths": self.log.sync(),
            }
            save_checkpoint(self.folder, self.position.steps, snapshot)
            # Until it has policies, a run that replaces another may yet be undone.
            is_first = self.checkpointed_at is None
            if not is_first:
                self.checkpointed_at = self.position.steps
            self._save_policies(is_needed=is_first or is_last)
            self.checkpointed_at = self.position.steps
        self._tick()
        pause = (time.perf_counter() - started) / _MOST_TIME_ON_CHECKPOINTS
        self._checkpoint_due = started + max(pause, _SECONDS_BETWEEN_CHECKPOINTS)

    def _tick(self) -> None:
        self.position.seconds = time.perf_counter() - self._origin

    def _log_episodes(self, name: str, ended: Episodes, steps: int, seconds: float) -> None:
        """`steps` and `seconds` are from before the call in which these episodes ended."""
        now, ends = self.position, steps + ended.rows + 1
        times = np.interp(ends, (steps, now.steps), (seconds, now.seconds)).round(3)
        self.log.write_episodes(name, *(column.tolist() for column in (ends, times, *ended[1:])))

    def _row(self, name: str, evaluation: Evaluation | None) -> dict[str, float]:
        spent = self.trainer.stopwatch.seconds
        return {
            "seconds": round(self.position.seconds, 3),
            **self.standings[name].summary(evaluation and evaluation.by_policy.get(name)),
            **dict(sorted(self.trainer.metrics(name).items())),
            "steps_per_second": round(self.steps_per_second),
            **{f"{activity}_seconds": round(spent[activity], 3) for activity in _ACTIVITIES},
        }

    def _status(self) -> Status:
        progress = 1.0 if self.has_ended else self.progress
        seconds_left = self.position.seconds * (1 - progress) / progress if progress else 0.0
        returns = {name: standing.mean_return for name, standing in self.standings.items()}
        return Status(progress, self.position.steps, self.steps_per_second, seconds_left, returns)


def next_multiple(steps: int, interval: int | None) -> float:
    return (steps // interval + 1) * interval if interval else math.inf
