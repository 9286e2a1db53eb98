"""Trains a game's behaviours side by side, each from the moment that it appears."""

import math
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

from canter.collect.host import HostCollector
from canter.config.seeds import Purpose
from canter.envs.opponents.teams import TeamArena
from canter.envs.unity.agents import Return
from canter.envs.unity.connection import GameLostError
from canter.envs.unity.environment import UnityEnvironment
from canter.envs.unity.side_channels import Statistic
from canter.errors import CanterError
from canter.exporting.barracuda import tables
from canter.runs.checkpoints import checkpointed_steps
from canter.runs.folder import load
from canter.system.console import Console
from canter.system.guard import Guard
from canter.training.driver import drive
from canter.training.recording.hook import Hook
from canter.training.recording.recorder import Recorder
from canter.training.self_play.league import League
from canter.training.trainers.base import Learned
from canter.training.trainers.host import HostTrainer
from canter.unity import translate
from canter.unity.behaviors import add_behavior
from canter.unity.curriculum import Curriculum
from canter.unity.hooks import Models, Summaries
from canter.unity.read_config import UnityConfig
from canter.unity.results import Results
from canter.unity.summaries import CUMULATIVE_REWARD, GROUP_REWARD

_STEPS_BETWEEN_LESSON_CHECKS = 256


class GameTraining(Hook):
    """Trains every behaviour with a separate recorder. As a hook, it advances the curriculum."""

    def __init__(
        self, config: UnityConfig, results: Results, console: Console, guard: Guard
    ) -> None:
        self._config, self._results, self._console, self._guard = config, results, console, guard
        self._curriculum = Curriculum(config.parameters, results.read_lessons())
        self.recorders: dict[str, Recorder] = {}
        self._summaries: dict[str, Summaries] = {}
        self._arena: TeamArena | None = None
        self._early_statistics: list[Statistic] = []  # Sent before any behaviour had a recorder.
        # The behaviours that a resumed run had not finished. It waits for them to appear again.
        self._awaited = {
            name
            for folder in results.folders()
            for name in folder.policy_names
            if (section := config.behaviors.get(name, config.default))
            and checkpointed_steps(folder) < section.settings.max_steps
        }

    def run(self) -> None:
        config, guard, samplers = self._config, self._guard, self._curriculum.samplers()
        self._environment = environment = UnityEnvironment(
            config.env, config.engine, samplers, self._console, self._results.logs
        )
        environment.on_statistic, environment.on_returns = self._add_statistic, self._add_returns
        done = sum(map(checkpointed_steps, self._results.folders()))
        seeds = [config.env.seed + done + index for index in range(environment.copies)]
        try:
            with closing(environment):
                with guard.environment():
                    rng = Purpose.EXPLORATION.rng(config.env.seed, done)
                    if any(behavior.self_play for behavior in config.all_behaviors):
                        self._arena = TeamArena(environment, rng, None, takes_part=self._self_plays)
                    collector = HostCollector(self._arena or environment, seeds, rng)
                self._announce_lessons(list(samplers))
                self._warn_of_unknown_measures()
                self._trainer = HostTrainer(
                    collector,
                    _STEPS_BETWEEN_LESSON_CHECKS,
                    guard,
                    self._console.warn,
                    is_exact=True,
                )
                self._league = League(self._trainer, guard, runs_freely=True)
                drive(self._trainer, self._recorder_for, guard, [self], self._awaited)
        except GameLostError as error:  # Only the Editor raises this: its user pressed Stop.
            if not any(recorder.position.steps for recorder in self.recorders.values()):
                raise CanterError(
                    f"{error} That was too soon for anything to be learned."
                ) from None
            self._console.say(str(error))
        if missing := [name for name in config.behaviors if name not in self.recorders]:
            self._console.warn(f"The game never used {', '.join(missing)}, which the config has.")
        if self._arena and len(self._arena.teams) == 1:
            self._console.warn(
                "self_play found only one team, and so no opponents. Give the rival agents "
                "another Team Id."
            )
        self._warn_of_stale_models()

    def result(self, name: str) -> dict[str, Any]:
        recorder, mean_reward = self.recorders[name], self._summaries[name].mean_reward
        return {
            "steps": recorder.position.steps,
            "mean_reward": None if math.isnan(mean_reward) else mean_reward,
            "steps_per_second": round(recorder.steps_per_second, 1),
            "model": str(self._results.model_file(name)),
        }

    def after_advance(self, learned: Mapping[str, Learned]) -> None:
        for name in learned:
            if self.recorders[name].has_ended:
                self._console.say(f"{name} has finished.")
                self._say_what_is_awaited()
        progress = {name: recorder.progress for name, recorder in self.recorders.items()}
        if met := self._curriculum.advance(progress):
            reset = any(criteria.require_reset for criteria in met.values())
            self._environment.set_parameters(self._curriculum.samplers(), reset)
            self._results.write_lessons(self._curriculum.numbers)
            self._announce_lessons(list(met))
            for name in self._unfinished:  # Returns of an earlier lesson are not comparable.
                self.recorders[name].scores[name].forget_scores()

    @property
    def _unfinished(self) -> list[str]:
        return [name for name, recorder in self.recorders.items() if not recorder.has_ended]

    def _recorder_for(self, name: str) -> Recorder | None:
        section, console = self._config.behavior(name), self._console
        sensors = self._environment.agent_tables[name].sensors
        kinds = [kind for sensor in sensors for kind in sensor.kinds]
        console.say(translate.describe(name, section, kinds))
        recorder = add_behavior(
            name, self._trainer, self._config, self._results, self._guard, console, self._league
        )
        summaries = Summaries(name, section, recorder, self._curriculum.numbers, console)
        models = Models(name, section, recorder, self._results, console.warn)
        recorder.hooks += [summaries, models]
        self.recorders[name], self._summaries[name] = recorder, summaries
        if recorder.position.steps:
            console.say(f"{name} resumes from step {recorder.position.steps:,}.")
        while self._early_statistics and len(self.recorders) == len(self._environment.behaviors):
            self._add_statistic(0, self._early_statistics.pop(0))
        if not recorder.has_ended:
            return recorder
        recorder.save_policies(is_needed=True)  # The game's ML-Agents package may have changed.
        models.export(numbered=False)
        console.say(f"{name} has reached its max_steps. Raise that to train on.")
        self._say_what_is_awaited()
        return None

    def _say_what_is_awaited(self) -> None:
        if not self._unfinished and (absent := self._awaited - self._environment.behaviors.keys()):
            self._console.warn(
                f"Waiting for {', '.join(sorted(absent))} to appear again and finish. If the game "
                "no longer has them, press Ctrl-C: the rest is saved."
            )

    def _warn_of_unknown_measures(self) -> None:
        if self._config.default is None:
            return  # Reading the config has already warned of them.
        known = {*self._config.behaviors, *self._environment.behaviors}
        for name in sorted(self._config.measured_behaviors - known):
            self._console.warn(
                f"A curriculum measures {name}, which the config does not list and the game has "
                "not shown so far. Until it does, those lessons stand still."
            )

    def _warn_of_stale_models(self) -> None:
        """Warn of behaviours that did not appear, whose models were therefore not exported anew."""
        packages = {behavior.unity_package for behavior in self._environment.behaviors.values()}
        for folder in self._results.folders():
            for name in set(folder.policy_names) - self.recorders.keys():
                with suppress(CanterError):  # An unreadable policy cannot be checked.
                    architecture = load(folder.path, "last")._architecture
                    if tables(architecture) and architecture.unity_package not in packages:
                        self._console.warn(
                            f"{name} did not appear, so its model may not suit this game's "
                            "ML-Agents package. Raise max_steps, and --resume until it has."
                        )

    def _announce_lessons(self, parameters: list[str]) -> None:
        for name in parameters:
            if len(self._config.parameters[name]) > 1:
                lesson = self._curriculum.lesson(name)
                self._console.say(f"{name} is in the lesson {lesson.name}: {lesson.sampler}.")

    def _self_plays(self, name: str) -> bool:
        return self._config.behavior(name).self_play is not None

    def _add_returns(self, behavior: str, returns: list[Return]) -> None:
        if self._arena:  # As in mlagents-learn, only the team that is learning counts.
            returns = [each for each in returns if self._arena.learns(behavior, each.team)]
        own = [each.own for each in returns]
        self._curriculum.add_returns(behavior, own)
        if behavior in self._unfinished:
            add = self._summaries[behavior].summary.add
            add(CUMULATIVE_REWARD, own, "histogram")
            add(GROUP_REWARD, [each.of_group for each in returns if each.of_group is not None])

    def _add_statistic(self, game: int, statistic: Statistic) -> None:
        """Log a statistic for every behaviour. For "latest", only the first game's values count."""
        tag, value, aggregation = statistic
        if not self.recorders:
            self._early_statistics.append(statistic)
        elif game == 0 or aggregation != "latest":
            for name in self._unfinished:
                self._summaries[name].summary.add(tag, [value], aggregation)
