"""One behaviour's training: an ordinary Canter run, which is handed its experience."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from canter.algorithms.algorithm import Algorithm
from canter.collect.episodes import Episodes
from canter.collect.transitions import Acting, Experience
from canter.config.config import Config
from canter.config.yaml_files import to_yaml
from canter.envs.contract import Behavior
from canter.envs.source import UNITY_REFERENCE
from canter.errors import CanterError
from canter.exporting.api import checked_model
from canter.runs.checkpoints import read_checkpoint
from canter.runs.folder import RunFolder
from canter.runs.plots import plot_runs, without_failing
from canter.system.console import Console
from canter.system.guard import Guard
from canter.training import jax_setup
from canter.training.building import build_algorithms
from canter.training.host_trainer import Learners
from canter.training.loop import Loop, next_multiple
from canter.training.restore import check_unchanged, warm_starts
from canter.training.states import WarmStart
from canter.unity import losses
from canter.unity.read_config import UnityConfig
from canter.unity.results import Results
from canter.unity.summaries import (
    CUMULATIVE_REWARD,
    Summary,
    describe_rewards,
    write_hyperparameters,
)
from canter.unity.translate import config_for


class _HandedTrainer(Learners):
    """Behaviours share their games, so the collecting is done for them all, outside the loop."""

    handed: Mapping[str, Experience] = {}
    ended: Mapping[str, Episodes] = {}

    def advance(self, steps: int, progress: float) -> tuple[int, Mapping[str, Episodes]]:
        taken, self.ended = self.learn(self.handed, progress)
        return taken, self.ended

    def metrics(self, name: str) -> dict[str, float]:
        return losses.untagged(super().metrics(name))


class _WarningsOnly(Console):
    """Reports take the place of the loop's bar, of which each behaviour would have its own."""

    def __init__(self, console: Console) -> None:
        super().__init__(quiet=True)
        self._console = console

    def warn(self, text: str) -> None:
        self._console.warn(text)


class BehaviorRun:
    def __init__(
        self,
        name: str,
        behavior: Behavior,
        configuration: UnityConfig,
        results: Results,
        console: Console,
        guard: Guard,
    ) -> None:
        self.name, self._results, self._console = name, results, console
        self._own = configuration.behavior(name)
        self.summary, self.mean_reward = Summary(), math.nan  # The latter is the last report's.
        folder = results.folder(name)
        saved = read_checkpoint(folder, console.warn) if folder else None
        # Replay keeps the room that it had, even if max_steps has been lowered.
        most_steps = max(self._own.settings.max_steps, folder.record["most_steps"] if folder else 0)
        with configuration.device.starting_jax():
            config, algorithms = build_algorithms(
                self._config(configuration), {name: behavior}, None, most_steps, console.warn
            )
        self._settings, self.architecture = config.algorithm, algorithms[name].architecture
        if folder:
            check_unchanged(folder, algorithms, {name: behavior}, "the game")
        start = None if saved else self._head_start(configuration, algorithms[name], behavior)
        self._device = config.run.device
        self._trainer = _HandedTrainer(
            config.run.seed, saved["trainer"] if saved else None, console.warn
        )
        with jax_setup.using(self._device):
            self._trainer.add_learner(name, losses.with_tags(algorithms[name]), behavior, start)
        self._learner = self._trainer.learners[name]
        self._model()  # An export that fails must fail now, and not after hours.
        folder = RunFolder.create(
            results.folder_path(name),
            config.to_save(console.warn),
            policies={name: []},
            unity=True,
            most_steps=most_steps,
        )
        quiet = _WarningsOnly(console)
        self._loop = Loop(config.run, self._trainer, None, None, folder, quiet, guard, saved)
        self._reported_at = self.steps

    @property
    def steps(self) -> int:
        return self._loop.position.steps

    @property
    def progress(self) -> float:
        return self._loop.progress

    @property
    def acting(self) -> Acting:
        return self._learner.acting

    @property
    def room(self) -> int:
        """The steps until it next has something to do."""
        own, to_update = self._own.settings, self._settings.rollout_size - self._learner.waiting
        pauses = (
            next_multiple(self.steps, n) for n in (own.summary_freq, self._own.checkpoint_interval)
        )
        return max(1, min(to_update, int(min(*pauses, own.max_steps)) - self.steps))

    @contextmanager
    def running(self) -> Iterator[None]:
        """However this is left, the newest checkpoint has its model."""
        try:
            with self._loop.running():
                write_hyperparameters(self._loop.log, self.steps, to_yaml(self._own.to_data()))
                yield
        finally:
            if self._loop.checkpointed_at == self.steps:
                self._export(numbered=True)
                with without_failing(self._console.warn):
                    plot_runs([self._loop.folder], self._loop.folder.curve_file)

    def learn(self, experience: Experience, collect_seconds: float) -> None:
        before, waiting = self.steps, self._learner.waiting
        self._trainer.handed = {self.name: experience}
        self._trainer.stopwatch.seconds["collect"] += collect_seconds
        with jax_setup.using(self._device):
            self._loop.turn()
        ended = self._trainer.ended[self.name]
        self.summary.add("Policy/Extrinsic Reward", ended.returns * self._own.reward.strength)
        self.summary.add("Environment/Episode Length", ended.lengths - 1.0)
        trainer_type, distribution = (
            self._own.settings.trainer_type,
            experience.transitions.distribution,
        )
        if trainer_type != "td3" and distribution is not None:  # Of the policy as it acted.
            self.summary.add("Policy/Entropy", distribution.entropy(average=True).tolist())
        if self._learner.waiting < waiting + self.steps - before:
            for tag, value in losses.tagged(trainer_type, self._learner.metrics()).items():
                self.summary.add(tag, [value])
        if (
            self.steps >= next_multiple(before, self._own.settings.summary_freq)
            or self.progress >= 1
        ):
            self._report()
        if self.progress < 1:
            is_due = self.steps >= next_multiple(before, self._own.checkpoint_interval)
            if is_due:
                self._loop.checkpoint()
            if self._loop.checkpointed_at == self.steps:
                try:
                    self._export(numbered=is_due)
                except CanterError as error:  # Such as a file that the Editor holds open.
                    self._console.warn(f"{error} Training goes on.")

    def save_for_this_game(self) -> None:
        """For a run with nothing left to train, whose game may have another package by now."""
        standing = self._loop.standings[self.name]
        standing.save_policies(self._loop.folder, self.name, self._learner.policy())
        self._export(numbered=False)

    def start_lesson(self) -> None:
        """Returns from an easier lesson are no measure of which policy is best."""
        self._loop.standings[self.name].forget_scores()

    def result(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "mean_reward": None if math.isnan(self.mean_reward) else self.mean_reward,
            "steps_per_second": round(self._loop.steps_per_second, 1),
            "model": str(self._results.model_file(self.name)),
        }

    def _config(self, configuration: UnityConfig) -> Config:
        env = configuration.env
        # Enough for `canter eval` to start the game again.
        game = {
            "path": env.env_path and str(Path(env.env_path).expanduser().absolute()),
            "base_port": None if env.env_path else env.editor_port,
            "time_scale": configuration.engine.time_scale,
            "no_graphics": bool(env.env_path) and configuration.engine.no_graphics,
            "timeout_wait": env.timeout_wait,
            "env_args": (env.env_path and env.env_args) or [],
            "num_areas": env.num_areas,
            "float_image_order": env.float_image_order,
        }
        return config_for(
            self._own,
            env=UNITY_REFERENCE,
            env_option=game,
            seed=env.seed,
            device=configuration.device.kind,
        )

    def _head_start(
        self, configuration: UnityConfig, algorithm: Algorithm, behavior: Behavior
    ) -> WarmStart | None:
        location: Any = self._own.settings.init_path
        if location is None and configuration.earlier_path:
            location = Results(configuration.earlier_path).folder_path(self.name)
            if not location.exists():
                self._console.warn(
                    f"{configuration.earlier_path} has no {self.name}, so it starts anew."
                )
                return None
        if location is None:
            return None
        self._console.say(f"{self.name} starts from the policy in {location}.")
        algorithms, behaviors = {self.name: algorithm}, {self.name: behavior}
        return warm_starts(str(location), algorithms, behaviors, "the game", None, "last")[
            self.name
        ]

    def _report(self) -> None:
        frequency = self._own.settings.summary_freq
        # On a multiple of summary_freq, so that runs line up, with those of mlagents-learn too.
        step = self.steps // frequency * frequency
        self._reported_at = step = step if step > self._reported_at else self.steps
        self.summary.add("Is Training", [1.0])
        self.summary.write(self._loop.log, step)
        if rewards := self.summary.values[CUMULATIVE_REWARD]:
            self.mean_reward = float(np.mean(rewards))
        score = describe_rewards(rewards)
        seconds, rate = self._loop.position.seconds, self._loop.steps_per_second
        self._console.say(f"{self.name}: step {step:,}, {seconds:,.1f} s, {rate:,.0f}/s, {score}")
        self.summary = Summary()

    def _model(self) -> bytes:
        return checked_model(self._learner.policy(), self._own.network.deterministic)

    def _export(self, numbered: bool) -> None:
        model = self._model()
        self._results.write_model(self.name, model)
        if numbered:
            self._results.keep_model(
                self.name, self.steps, model, self._own.settings.keep_checkpoints
            )
