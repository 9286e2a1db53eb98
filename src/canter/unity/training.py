"""Trains a game's behaviours side by side, each from the moment that it appears."""

import time
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING

from canter.collect.host import HostCollector
from canter.config.seeds import Purpose
from canter.envs.unity.connection import GameLostError
from canter.envs.unity.environment import UnityEnvironment
from canter.envs.unity.side_channels import Statistic
from canter.errors import CanterError
from canter.exporting.barracuda import tables
from canter.runs.checkpoints import checkpointed_steps
from canter.runs.folder import load
from canter.system.console import Console
from canter.system.guard import Guard
from canter.unity import translate
from canter.unity.curriculum import Curriculum
from canter.unity.read_config import UnityConfig
from canter.unity.results import Results
from canter.unity.summaries import CUMULATIVE_REWARD

if TYPE_CHECKING:
    from canter.unity.behavior_run import BehaviorRun

_STEPS_BETWEEN_LOOKS = 256  # At the curricula.


class Session:
    def __init__(
        self, configuration: UnityConfig, results: Results, console: Console, guard: Guard
    ) -> None:
        self._configuration, self._results = configuration, results
        self._console, self._guard = console, guard
        self._curriculum = Curriculum(configuration.parameters, results.read_lessons())
        self.runs: dict[str, BehaviorRun] = {}
        self._training: dict[str, ExitStack] = {}  # Closing one saves that run, and ends it.
        self._early_statistics: list[Statistic] = []  # From before the first behaviour's run.
        # Those that a resumed run had not finished. It waits for them to appear again.
        self._awaited = {
            name
            for folder in results.folders()
            for name in folder.policy_names
            if (trainer := configuration.behaviors.get(name, configuration.default))
            and checkpointed_steps(folder) < trainer.settings.max_steps
        }

    def run(self) -> None:
        configuration, samplers = self._configuration, self._curriculum.samplers()
        self._environment = environment = UnityEnvironment(
            configuration.env, configuration.engine, samplers, self._console, self._results.logs
        )
        environment.on_statistic, environment.on_returns = self._add_statistic, self._add_returns
        done = sum(map(checkpointed_steps, self._results.folders()))
        seeds = [configuration.env.seed + done + index for index in range(environment.copies)]
        try:
            with closing(environment), ExitStack() as self._open:
                with self._guard.environment():
                    rng = Purpose.EXPLORATION.rng(configuration.env.seed, done)
                    self._collector = HostCollector(environment, seeds, rng)
                self._announce_lessons(list(samplers))
                self._warn_of_unknown_measures()
                while self._admit_newcomers():
                    self._take_turn()
        except GameLostError as error:  # Only the Editor is lost for good: its user pressed Stop.
            if not any(run.steps for run in self.runs.values()):
                raise CanterError(
                    f"{error} That was too soon for anything to be learned."
                ) from None
            self._console.say(str(error))
        if missing := [name for name in configuration.behaviors if name not in self.runs]:
            self._console.warn(f"The game never used {', '.join(missing)}, which the config has.")
        self._warn_of_stale_models()

    def _admit_newcomers(self) -> bool:
        """Returns whether there is still something to train."""
        for name in [name for name in self._environment.behaviors if name not in self.runs]:
            with self._guard.harmless():
                run = self._prepare(name)
            self.runs[name] = run
            self._collector.start({name: run.architecture}, 0.0)
            if run.progress < 1:
                self._training[name] = self._open.enter_context(ExitStack())
                self._training[name].enter_context(run.running())
            else:
                run.save_for_this_game()
                self._console.say(f"{name} has reached its max_steps. Raise that to train on.")
                self._say_what_is_awaited()
        while self._early_statistics:
            self._add_statistic(0, self._early_statistics.pop(0))
        return bool(self._training or self._awaited - self.runs.keys())

    def _prepare(self, name: str) -> "BehaviorRun":
        trainer = self._configuration.behavior(name)
        # JAX loads only once the game is known to run.
        from canter.unity.behavior_run import BehaviorRun

        behavior = self._environment.behaviors[name]
        kinds = [str(sensor.leaf.sensor) for sensor in self._environment.agent_tables[name].sensors]
        self._console.say(translate.describe(name, trainer, kinds))
        run = BehaviorRun(
            name, behavior, self._configuration, self._results, self._console, self._guard
        )
        if run.steps:
            self._console.say(f"{name} resumes from step {run.steps:,}.")
        return run

    def _take_turn(self) -> None:
        acting = {name: run.acting for name, run in self.runs.items()}
        limits = {name: self.runs[name].room for name in self._training}
        started = time.perf_counter()
        with self._guard.environment():
            collected = self._collector.collect(acting, _STEPS_BETWEEN_LOOKS, limits)
        seconds = time.perf_counter() - started
        for name in [name for name in self._training if name in collected]:
            run = self.runs[name]
            for parameter, number in self._curriculum.numbers.items():
                run.summary.add(f"Environment/Lesson Number/{parameter}", [number], "latest")
            run.learn(collected[name], seconds)
            if run.progress >= 1:
                self._training.pop(name).close()
                self._console.say(f"{name} has finished.")
                self._say_what_is_awaited()
        self._follow_curriculum()

    def _say_what_is_awaited(self) -> None:
        if not self._training and (absent := self._awaited - self._environment.behaviors.keys()):
            self._console.warn(
                f"Waiting for {', '.join(sorted(absent))} to appear again and finish. If the game "
                "no longer has that, press Ctrl-C: the rest is saved."
            )

    def _follow_curriculum(self) -> None:
        met = self._curriculum.advance({name: run.progress for name, run in self.runs.items()})
        if met:
            reset = any(criteria.require_reset for criteria in met.values())
            self._environment.set_parameters(self._curriculum.samplers(), reset)
            self._results.write_lessons(self._curriculum.numbers)
            self._announce_lessons(list(met))
            for name in self._training:
                self.runs[name].start_lesson()

    def _warn_of_unknown_measures(self) -> None:
        if self._configuration.default is None:
            return  # Then they can be told from the config, which has had its note.
        known = {*self._configuration.behaviors, *self._environment.behaviors}
        for name in sorted(self._configuration.measured_behaviors - known):
            self._console.warn(
                f"A curriculum measures {name}, which the config does not list and the game has "
                "not shown so far. Until it does, those lessons stand still."
            )

    def _warn_of_stale_models(self) -> None:
        """A resumed run may end before a behaviour appears, and only then is its model renewed."""
        packages = {behavior.unity_package for behavior in self._environment.behaviors.values()}
        for folder in self._results.folders():
            for name in set(folder.policy_names) - self.runs.keys():
                with suppress(CanterError):  # A policy that cannot be read is no model's source.
                    architecture = load(folder.path, "last")._architecture
                    if tables(architecture) and architecture.unity_package not in packages:
                        self._console.warn(
                            f"{name} did not appear, so its model may not suit this game's "
                            "ML-Agents package. Raise max_steps, and --resume until it has."
                        )

    def _announce_lessons(self, parameters: list[str]) -> None:
        for name in parameters:
            if len(self._configuration.parameters[name]) > 1:
                lesson = self._curriculum.lesson(name)
                self._console.say(f"{name} is in the lesson {lesson.name}: {lesson.sampler}.")

    def _add_returns(self, behavior: str, own_returns: list[float]) -> None:
        self._curriculum.add_returns(behavior, own_returns)
        if behavior in self._training:
            self.runs[behavior].summary.add(CUMULATIVE_REWARD, own_returns, "histogram")

    def _add_statistic(self, game: int, statistic: Statistic) -> None:
        """It names no behaviour, so each gets it. Only the first game has a say in the latest."""
        if not self.runs:
            self._early_statistics.append(statistic)
        elif game == 0 or statistic.aggregation != "latest":
            for name in self._training:
                self.runs[name].summary.add(statistic.tag, [statistic.value], statistic.aggregation)
