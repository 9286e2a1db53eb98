"""Writes one run folder, and decides when to log, evaluate, save and stop."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict
from functools import partial

import numpy as np

from canter.collect.episodes import Episodes
from canter.config.settings import RunSettings
from canter.envs.user_code.changes import Call
from canter.errors import CanterError
from canter.evaluation.comparing import forced
from canter.evaluation.scoring import RATES, Evaluation
from canter.policy.policy import Policy
from canter.runs.checkpoints import save_checkpoint
from canter.runs.folder import RunFolder
from canter.runs.logs import RunLog
from canter.runs.policies import read_policy
from canter.runs.tensor_files import Snapshot
from canter.system.console import Warn, WarnOnce
from canter.system.files import RefusedError
from canter.system.guard import Guard
from canter.training.recording.evaluating import Evaluate, evaluate_in_better_form, skips_evaluation
from canter.training.recording.hook import Hook
from canter.training.recording.position import Position
from canter.training.recording.scores import Judge, Scores
from canter.training.trainers.base import Budget, Learned, Stopwatch, Trainer

# By default checkpoints are this far apart, or further if that keeps them to 1% of the run.
_SECONDS_BETWEEN_CHECKPOINTS, _MOST_TIME_ON_CHECKPOINTS = 180.0, 0.01
_ACTIVITIES = ("collect", "learn", "evaluate", "checkpoint")
_ROWS_OF_CONCERN = 10  # Consecutive rows of metrics.csv that set off an algorithm's warning.


class Recorder:
    def __init__(
        self,
        settings: RunSettings,
        trainer: Trainer,
        folder: RunFolder,
        saved: Snapshot | None,
        guard: Guard,
        warn: Warn,
        evaluate: Evaluate | None = None,
    ) -> None:
        """Without `evaluate`, the best policy is the one that did best in training."""
        self.settings, self.trainer, self.folder = settings, trainer, folder
        self._evaluate = evaluate
        self._guard, self._warn_once = guard, WarnOnce(warn)
        self.hooks: list[Hook] = []
        self.judge = Judge()
        self.may_choose_form = True  # Between sampling and the likeliest action.
        # The best policy's score may be from another task, and no evaluation has scored it again.
        self.doubts_the_best = False
        self.task_calls: Sequence[Call] = ()  # They bring a new copy to the hook's present task.
        # Training pauses at every multiple of each of these. A hook may add one.
        self.intervals = [settings.log_every, settings.eval_every, settings.checkpoint_every]
        self.scores: dict[str, Scores] = {}  # By the name of the policy.
        saved = saved or {}
        self.position, self.stopwatch = Position(**saved.get("position", {})), Stopwatch()
        self.stopwatch.seconds.update(saved.get("seconds", {}))
        self.checkpointed_at = self.position.steps if saved else None
        self._log_lengths = saved.get("log_lengths")
        # A game's behaviour may be slow to appear again after a resume. Its state waits here.
        self._absent_scores = {
            name: Scores(part, warn) for name, part in saved.get("scores", {}).items()
        }
        self._absent_learners = dict(saved["trainer"]["learners"]) if saved else {}
        self._rows_of_concern: Counter[str] = Counter()

    def add_policy(self, name: str) -> None:
        """Start recording a policy, which the trainer must already have."""
        self.scores[name] = self._absent_scores.pop(name, Scores(None, self._warn_once))
        self._absent_learners.pop(name, None)
        self.scores[name].set_limits(self.trainer.algorithms[name].settings)
        if self.folder.record.get("by_agent"):
            self.scores[name].handover = self.scores[name].handover._replace(plays_one_team=True)

    def policy(self, name: str) -> Policy:
        """The latest policy, as it would be handed over."""
        return self.scores[name].current(self.trainer.policy(name))

    def always_sample(self, name: str) -> None:
        scores, self.may_choose_form = self.scores[name], False
        scores.handover = scores.handover._replace(deterministic=False)

    def change_task(self) -> None:
        """Call it when a hook has changed the training environment."""
        if self._evaluate is None or not self.has_held_out:
            self.position.has_changed_task = True
            for name, scores in self.scores.items():
                agents = len(self.trainer.behaviors[name].members) or 1
                scores.change_task(agents * self.trainer.algorithms[name].settings.num_envs)

    @property
    def has_held_out(self) -> bool:
        return self.settings.eval_env is not None or bool(self.settings.eval_env_option)

    @property
    def heeds_reward(self) -> bool:
        """Whether returns may choose anything. They may not if the user turned the reward off."""
        return all(self.trainer.algorithms[name].heeds_reward for name in self.scores)

    @property
    def evaluates_its_task(self) -> bool:
        """Whether periodic evaluations score the task that the user is now asking for."""
        is_periodic = self._evaluate is not None and bool(self.settings.eval_every)
        return is_periodic and not self.position.has_changed_task

    @property
    def progress(self) -> float:
        steps, episodes = self.settings.steps or math.inf, self.settings.episodes or math.inf
        ended = sum(scores.episodes for scores in (self._absent_scores | self.scores).values())
        return min(max(self.position.steps / steps, ended / episodes), 1.0)

    @property
    def steps_per_second(self) -> float:
        spent = self.stopwatch.seconds
        training = self.position.seconds - spent["evaluate"] - spent["checkpoint"]
        return self.position.steps / max(training, 1e-9)

    @property
    def has_ended(self) -> bool:
        return self.progress >= 1 or self.position.stopped_by is not None

    @contextmanager
    def running(self) -> Iterator[None]:
        """Wrap training. Leaving saves a checkpoint, unless an error interrupted an update."""
        columns = {key: None for name in self.scores for key in self.row(name, None)}
        last_steps = {"episodes": self.position.steps, "metrics": self.position.reported_at}
        self.log = RunLog(self.folder, columns, self._log_lengths, last_steps)
        for problem in self.log.problems:
            self._warn_once(problem)
        self._origin = time.perf_counter() - self.position.seconds
        self._checkpoint_due = time.perf_counter() + _SECONDS_BETWEEN_CHECKPOINTS
        with closing(self.log), ExitStack() as hooks:
            for hook in self.hooks:
                hooks.enter_context(hook.running())
            try:
                self._keep_the_safe_start()
                self._score_the_best_again()
                if self.position.reported_at < self.position.steps:
                    self._report()
                elif not self.has_ended:
                    for hook in self.hooks:
                        hook.before_training()
                if self.settings.init_from and self.checkpointed_at is None:
                    self._enter_the_start()
                yield
            except BaseException as error:
                if self._guard.left_state_whole(error) and self.position.steps:
                    self.checkpoint()
                raise
            if self.position.steps:
                self.checkpoint(is_last=self.has_ended)

    def budget(self) -> Budget:
        steps = self.position.steps
        pauses = [next_multiple(steps, interval) for interval in self.intervals]
        due = int(min(*pauses, self.settings.steps or math.inf))
        return Budget(self.scores, due - steps, self.progress, self.stopwatch)

    def record(self, learned: Mapping[str, Learned]) -> None:
        """Log this run's part of an advance. Then evaluate and save if due, and call the hooks."""
        learned = {name: result for name, result in learned.items() if name in self.scores}
        if not learned:
            return
        steps, seconds = self.position.steps, self.position.seconds
        self.position.steps += sum(result.steps for result in learned.values())
        self._tick()
        for hook in self.hooks:
            hook.before_recording()
        for name, result in learned.items():
            if len(result.episodes.rows):
                copies = self.trainer.algorithms[name].settings.num_envs
                self.scores[name].add(result.episodes, copies)
                self._log_episodes(name, result.episodes, steps, seconds)
                if self.heeds_reward and (self._evaluate is None or self.position.has_changed_task):
                    self.judge.after_training(name, self.scores[name], partial(self.policy, name))
        self._report()
        if every := self.settings.checkpoint_every:
            is_due = self.position.steps >= next_multiple(steps, every)
        else:
            is_due = time.perf_counter() >= self._checkpoint_due
        if is_due and not self.has_ended:
            self.checkpoint()
        for hook in self.hooks:
            hook.after_advance(learned)

    def _report(self) -> None:
        """Evaluate and write a row of metrics, if either is due. This is where a run may stop."""
        settings, position = self.settings, self.position

        def has_passed(interval: int | None) -> bool:
            return position.steps >= next_multiple(position.reported_at, interval)

        finished, evaluation = self.progress >= 1, None
        if finished or (
            has_passed(settings.eval_every)
            and not skips_evaluation(settings, position, self.scores, self._warn_once)
        ):
            evaluation = self._evaluate_and_keep_best()
        is_due = bool(finished or evaluation or has_passed(settings.log_every))
        if is_due and self._has_reached_target(evaluation):
            position.stopped_by = "target"
        stopper = next(filter(None, [hook.review(evaluation, is_due) for hook in self.hooks]), None)
        if stopper and not self.has_ended:
            evaluation = evaluation or self._evaluate_and_keep_best()
            position.stopped_by = stopper
        for name in self.scores if is_due or stopper else ():
            row = self.row(name, evaluation)
            self.log.write_metrics(position.steps, name, row)
            self._warn_of_concern(name, row)
            for hook in self.hooks:
                hook.on_row(name, row)
        position.reported_at = position.steps

    def _warn_of_concern(self, name: str, row: Mapping[str, float]) -> None:
        concern = self.trainer.algorithms[name].concern(row)
        self._rows_of_concern[name] = self._rows_of_concern[name] + 1 if concern else 0
        if concern and self._rows_of_concern[name] >= _ROWS_OF_CONCERN:
            self._warn_once(concern)

    def _enter_the_start(self) -> None:
        """The policy that a run starts from may be better than all that it then learns."""
        if self.evaluates_its_task:
            self._evaluate_and_judge()
        for name, scores in self.scores.items():  # The end of the run compares them more closely.
            start = self.trainer.policy(name)
            scores.start = {"weights": start._weights, "critic": start._critic}

    def _keep_the_safe_start(self) -> None:
        """Training on may find only policies that seem within their limits by luck. So the end of
        the run also compares them with a policy that a final score has shown to be within them."""
        for name, scores in self.scores.items():
            if scores.has_limits and (file := self.folder.policy_file(name, "best")).exists():
                with suppress(CanterError):  # The checkpoint mends a damaged file.
                    if (safe := read_policy(file))._handover.is_within_limits:
                        scores.start = {"weights": safe._weights, "critic": safe._critic}

    def _score_the_best_again(self) -> None:
        """After a resume, the task may be another: its settings, its code or the data that it
        reads may have changed. Compiled code reads no data as it runs."""
        scores = self.scores
        is_in_doubt = self.settings.env_backend != "compiled" and not self.has_ended
        is_in_doubt |= all(own.best_score == -math.inf for own in scores.values())
        if not (is_in_doubt and all(own.best_weights for own in scores.values())):
            return
        if not self.evaluates_its_task:  # The end of the run compares it with the last policy.
            self.doubts_the_best = bool(scores)
            return
        assert self._evaluate
        best = {name: own.best(self.policy(name)) for name, own in scores.items()}
        with self.stopwatch.timing("evaluate"):
            score = self._evaluate(best)._merit
        for own in scores.values():
            own.best_score = score

    def _evaluate_and_keep_best(self) -> Evaluation | None:
        if self._evaluate is None or not self.settings.eval_every:
            return None
        evaluation = self._evaluate_and_judge()
        if self.checkpointed_at is None:  # Policies on the disk always have a run to resume.
            self.checkpoint()
        else:
            with self.stopwatch.timing("evaluate"):
                self.save_policies()
        self.position.evaluations += 1
        self.position.evaluation_steps += self._decisions_in(evaluation)
        self._tick()
        return evaluation

    def _evaluate_and_judge(self) -> Evaluation:
        assert self._evaluate
        with self.stopwatch.timing("evaluate"):
            policies = {name: self.policy(name) for name in self.scores}
            if self.may_choose_form and self.heeds_reward:
                evaluation, unused = evaluate_in_better_form(
                    self._evaluate, policies, self.scores, has_trained=self.position.steps > 0
                )
                self.position.evaluation_steps += self._decisions_in(unused) if unused else 0
                policies = forced(policies, evaluation.deterministic)
                for own in self.scores.values():
                    own.handover = own.handover._replace(deterministic=evaluation.deterministic)
            else:
                evaluation = self._evaluate(policies)
            if self.heeds_reward and self.evaluates_its_task:
                self.judge.after_evaluation(policies, self.scores, evaluation._merit)
        return evaluation

    def _decisions_in(self, evaluation: Evaluation) -> int:
        """Its steps as training counts them."""
        algorithm = next(iter(self.trainer.algorithms.values()))
        return sum(evaluation.lengths) // algorithm.architecture.action_repeat

    def _has_reached_target(self, evaluation: Evaluation | None) -> bool:
        target = self.settings.target_return
        if target is None:
            return False
        if self.evaluates_its_task:
            # An episode that is stuck may have lost nothing yet, but cannot have earned much.
            if evaluation is None or (evaluation.cut_episodes and target <= 0):
                return False
            return evaluation._merit >= target
        return all(scores.score >= target for scores in self.scores.values())

    def save_policies(self, is_needed: bool = False) -> None:
        for name, scores in self.scores.items():
            try:
                scores.save_policies(self.folder, name, self.policy(name))
            except RefusedError as error:  # Checkpoints hold the weights too, so this can wait.
                if is_needed:
                    raise
                self._warn_once(f"{error} That policy is out of date for now.", "policies")

    def checkpoint(self, is_last: bool = False) -> None:
        started = time.perf_counter()
        with self.stopwatch.timing("checkpoint"):
            all_scores = self._absent_scores | self.scores
            trainer = self.trainer.snapshot(self.scores)
            snapshot = {
                "trainer": trainer | {"learners": self._absent_learners | trainer["learners"]},
                "position": asdict(self.position),
                "scores": {name: scores.snapshot() for name, scores in all_scores.items()},
                "seconds": dict(self.stopwatch.seconds),
                "log_lengths": self.log.sync(),
            }
            for hook in self.hooks:
                snapshot |= hook.snapshot()
            save_checkpoint(self.folder, self.position.steps, snapshot)
            # The first checkpoint counts only once its policies are saved: --force needs both.
            is_first = self.checkpointed_at is None
            if not is_first:
                self.checkpointed_at = self.position.steps
            self.save_policies(is_needed=is_first or is_last)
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
        self.log.write_episodes(
            name, *(column.tolist() for column in (ends, times, *ended.columns))
        )

    def row(self, name: str, evaluation: Evaluation | None) -> dict[str, float]:
        spent, metrics = self.stopwatch.seconds, self.trainer.metrics(name)
        scored = evaluation and evaluation.by_policy.get(name)
        own = {key: value for hook in self.hooks for key, value in hook.metrics(name).items()}
        for rate in RATES if self._evaluate and RATES[0] in own else ():
            share = getattr(scored, rate, None)
            own[f"eval_{rate}"] = math.nan if share is None else share
        return {
            "seconds": round(self.position.seconds, 3),
            **self.scores[name].summary(scored),
            **own,
            **{key: value for key, value in sorted(metrics.items()) if key[0] != "_"},
            "steps_per_second": round(self.steps_per_second),
            **{f"{activity}_seconds": round(spent[activity], 3) for activity in _ACTIVITIES},
            **self.scores[name].info(scored),
        }


def next_multiple(steps: int, interval: int | None) -> float:
    return (steps // interval + 1) * interval if interval else math.inf
