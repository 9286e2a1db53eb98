"""Runs an Optuna study's trials side by side, and stops those that fall behind."""

import math
import sqlite3
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.exc import SQLAlchemyError

from canter.envs.source import Source
from canter.errors import CanterError
from canter.experiments.jobs import CHECKS, JobPlan, JobProgress, JobResult
from canter.experiments.scheduler import Scheduler
from canter.experiments.search_space import Space

_TRIALS_BEFORE_PRUNING = _FAILURES_TO_GIVE_UP = 5
_CHECKS_BEFORE_PRUNING = 3
_COUNTED = (TrialState.COMPLETE, TrialState.PRUNED)


class Search:
    def __init__(self, database: Path, space: Space, seed: int, scheduler: Scheduler) -> None:
        """The caller holds the folder's lock, so no trial in the study is really running."""
        self._space, self._scheduler = space, scheduler
        self._database = database
        try:
            self._open(seed)
        except Exception as error:  # Optuna lets through whatever a damaged row makes it raise.
            raise self._unusable(error) from None
        self._running: dict[str, optuna.Trial] = {}
        self._reported: dict[str, int] = {}
        self._pruned: set[str] = set()
        self._failures: list[str] = []

    def _open(self, seed: int) -> None:
        connect = partial(sqlite3.connect, self._database.absolute())
        with closing(connect()) as connection:
            if (finding := connection.execute("PRAGMA integrity_check").fetchone()[0]) != "ok":
                raise ValueError(finding)
        # In a URL, "?" and "%" in the path would mean something else.
        self.storage = optuna.storages.RDBStorage("sqlite://", engine_kwargs={"creator": connect})
        try:
            self._load(seed)
        except BaseException:
            self.close()  # Windows cannot replace a file that is open.
            raise

    def _load(self, seed: int) -> None:
        self.study = optuna.create_study(
            storage=self.storage,
            study_name="canter",
            direction="maximize",
            load_if_exists=True,
            pruner=optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING, _CHECKS_BEFORE_PRUNING),
        )
        trials = self.study.trials
        if self.study.direction != optuna.study.StudyDirection.MAXIMIZE:
            raise ValueError("it is not a search for the highest score")
        for trial in trials:
            if any(self._space.get(name) != own for name, own in trial.distributions.items()):
                raise ValueError(f"trial {trial.number} is from another search space")
            is_whole = trial.value is not None and trial.params.keys() == self._space.keys()
            if trial.state == TrialState.COMPLETE and not is_whole:
                raise ValueError(f"trial {trial.number} lacks its score or its settings")
        # With the seed alone, a study that carries on would draw its first trials again.
        self.study.sampler = optuna.samplers.TPESampler(seed=(seed + len(trials)) % 2**32)
        for trial in self.study.get_trials(states=[TrialState.RUNNING]):
            self.study.tell(trial.number, state=TrialState.FAIL)
            self.study.enqueue_trial(trial.params)

    def _unusable(self, error: BaseException) -> CanterError:
        while error.__cause__:
            error = error.__cause__
        cause = str(error).partition("\n")[0] or type(error).__name__
        return CanterError(
            f"{self._database} is damaged, or cannot be written: {cause}. Free some space if the "
            "disk is full, restore the file from a copy, or start again with --force."
        )

    def run(
        self,
        total: int,
        at_once: int,
        prepare: Callable[[optuna.Trial], tuple[Source, dict[str, Any]]],
        plan: JobPlan | None = None,
    ) -> None:
        """Until `total` trials have been completed or pruned, earlier ones included."""
        # Where all have failed so far, the environment may have been mended since.
        done = len(self.study.get_trials(False, _COUNTED)) if self.ranking() else 0
        scheduler, left = self._scheduler, total - done
        scheduler.count("trials", total, total - max(left, 0))

        def fill() -> None:
            nonlocal left
            while left > 0 and len(self._running) < at_once and not scheduler.signal_number:
                trial, left = self.study.ask(self._space), left - 1
                self._running[name := f"trial {trial.number}"] = trial
                scheduler.submit(name, "trial", *prepare(trial), plan=plan)

        try:
            fill()
            for name, event in scheduler.events():
                if isinstance(event, JobProgress):
                    self._judge(name, event)
                else:
                    self._conclude(name, event)
                    fill()
        except (sqlite3.Error, SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
            raise self._unusable(error) from None
        if self._failures:
            scheduler.console.warn(
                f"{len(self._failures)} of the trials failed, or were over a limit."
            )

    def ranking(self) -> list[FrozenTrial]:
        """Where many reach the highest possible score, those that learned sooner come first."""
        return sorted(
            (own for own in self.study.get_trials(False, _COUNTED[:1]) if own.value != -math.inf),
            key=lambda trial: (trial.value, fmean(trial.intermediate_values.values() or [0])),
            reverse=True,
        )

    def close(self) -> None:
        self.storage.remove_session()
        self.storage.engine.dispose()

    def _judge(self, name: str, latest: JobProgress) -> None:
        check, last = int(latest.progress * CHECKS), self._reported.get(name, 0)
        if check > last and not math.isnan(latest.mean_return) and name not in self._pruned:
            self._reported[name], trial = check, self._running[name]
            trial.report(latest.mean_return, check)
            if check < CHECKS and trial.should_prune():
                self._pruned.add(name)
                self._scheduler.stop(name)

    def _conclude(self, name: str, result: JobResult) -> None:
        trial = self._running.pop(name)
        if result.status == "finished":
            is_within = result.value.get("within_limits", True)
            score = result.value["mean_return"] if is_within else -math.inf
            best = self.ranking()[:1]
            if not is_within:
                self._failures.append("Its policy was over the limit.")
            self.study.tell(trial, score)
            if is_within and (not best or score > (best[0].value or 0)):
                self._scheduler.console.say(
                    f"Trial {trial.number} is the best so far: {score:,.2f}"
                )
        elif result.status == "failed":
            self._scheduler.console.warn(
                f"Trial {trial.number} failed: {(result.value.splitlines() or [''])[-1]}"
            )
            self._failures.append(result.value)
            self.study.tell(trial, -math.inf)  # The sampler would ignore one marked as failed.
            if not self.ranking() and len(self._failures) >= _FAILURES_TO_GIVE_UP:
                raise self.nothing_finished()
        elif name in self._pruned:
            self.study.tell(trial, state=TrialState.PRUNED)

    def nothing_finished(self) -> CanterError:
        return CanterError("\n".join(["No trial has finished.", *self._failures[:1]]))
