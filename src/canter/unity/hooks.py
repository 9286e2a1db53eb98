"""What `canter unity` adds to each behaviour's run: mlagents-learn's summaries, and its models."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from canter.config.yaml_files import to_yaml
from canter.errors import CanterError
from canter.exporting.api import checked_model
from canter.runs.plots import draw_curve
from canter.system.console import Console, Warn
from canter.training.recording.hook import Hook
from canter.training.recording.recorder import Recorder, next_multiple
from canter.training.trainers.base import Learned
from canter.unity.read_behavior import BehaviorConfig
from canter.unity.results import Results
from canter.unity.summaries import (
    CUMULATIVE_REWARD,
    GROUP_REWARD,
    Summary,
    by_tag,
    describe_rewards,
    write_hyperparameters,
)


class Summaries(Hook):
    def __init__(
        self,
        name: str,
        config: BehaviorConfig,
        recorder: Recorder,
        lessons: Mapping[str, int],
        console: Console,
    ) -> None:
        """`lessons` has each parameter's lesson number. The curriculum updates it in place."""
        self._name, self._config, self._recorder = name, config, recorder
        self._lessons, self._console = lessons, console
        self.summary = Summary()
        self.mean_reward = math.nan  # As of the last summary.
        self._written_at = recorder.position.steps

    @contextmanager
    def running(self) -> Iterator[None]:
        step, yaml = self._recorder.position.steps, to_yaml(self._config.to_data())
        write_hyperparameters(self._recorder.log, step, yaml)
        yield

    def after_advance(self, learned: Mapping[str, Learned]) -> None:
        steps, ended, updates, distribution = learned[self._name]
        add, trainer, now = self.summary.add, self._recorder.trainer, self._recorder.position.steps
        for parameter, number in self._lessons.items():
            add(f"Environment/Lesson Number/{parameter}", [number], "latest")
        add("Policy/Extrinsic Reward", ended.returns * self._config.teaching.reward.strength)
        add("Environment/Episode Length", ended.lengths - 1.0)
        if distribution and not trainer.algorithms[self._name].architecture.output.is_deterministic:
            add("Policy/Entropy", distribution.entropy(average=True).tolist())
        if updates:
            for tag, value in by_tag(trainer.metrics(self._name)).items():
                add(tag, [value])
        is_due = now >= next_multiple(now - steps, self._config.settings.summary_freq)
        if is_due or self._recorder.has_ended:
            self._write()

    def _write(self) -> None:
        recorder, frequency = self._recorder, self._config.settings.summary_freq
        # On a multiple of summary_freq, so that runs line up, with those of mlagents-learn too.
        step = recorder.position.steps // frequency * frequency
        self._written_at = step = step if step > self._written_at else recorder.position.steps
        self.summary.add("Is Training", [1.0])
        rating = recorder.row(self._name, None).get("rating")
        self.summary.add("Self-play/ELO", [] if rating is None else [rating])
        self.summary.write(recorder.log, step)
        if rewards := self.summary.values[CUMULATIVE_REWARD]:
            self.mean_reward = float(np.mean(rewards))
        speed = f"{recorder.position.seconds:,.1f} s, {recorder.steps_per_second:,.0f}/s"
        scores = [describe_rewards(rewards)]
        if of_groups := self.summary.values[GROUP_REWARD]:
            scores.append(f"mean group reward {np.mean(of_groups):,.3f}")
        scores += [] if rating is None else [f"ELO {rating:,.1f}"]
        self._console.say(f"{self._name}: step {step:,}, {speed}, {', '.join(scores)}")
        self.summary = Summary()


class Models(Hook):
    """Exports an ONNX model at every checkpoint, and a numbered copy at checkpoint_interval."""

    def __init__(
        self, name: str, config: BehaviorConfig, recorder: Recorder, results: Results, warn: Warn
    ) -> None:
        self._name, self._config, self._recorder = name, config, recorder
        self._results, self._warn = results, warn
        recorder.intervals.append(config.checkpoint_interval)

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self._recorder.checkpointed_at == self._recorder.position.steps:
                self.export(numbered=True)
                draw_curve(self._recorder.folder, self._warn)

    def after_advance(self, learned: Mapping[str, Learned]) -> None:
        recorder, now = self._recorder, self._recorder.position.steps
        if recorder.has_ended:
            return
        before = now - learned[self._name].steps
        if is_due := now >= next_multiple(before, self._config.checkpoint_interval):
            recorder.checkpoint()
        if recorder.checkpointed_at == now:
            try:
                self.export(numbered=is_due)
            except CanterError as error:  # Such as a file that the Editor holds open.
                self._warn(f"{error} Training goes on.")

    def export(self, numbered: bool) -> None:
        name, recorder, config = self._name, self._recorder, self._config
        model = checked_model(recorder.policy(name)._forced(config.network.deterministic or None))
        self._results.write_model(name, model)
        if numbered:
            most_kept = config.settings.keep_checkpoints
            self._results.keep_model(name, recorder.position.steps, model, most_kept)
