"""The progress line of a run."""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager, closing
from datetime import timedelta

from canter.system.console import Console
from canter.training.recording.hook import Hook
from canter.training.recording.recorder import Recorder
from canter.training.trainers.base import Learned


class ProgressLine(Hook):
    """Shows a recorder's progress. The text is built only when the console is due to show it."""

    def __init__(self, recorder: Recorder, console: Console, has_episodes: bool = True) -> None:
        self._recorder, self._console, self._has_episodes = recorder, console, has_episodes

    def running(self) -> AbstractContextManager[object]:
        return closing(self._console)

    def after_advance(self, learned: Mapping[str, Learned]) -> None:
        self._console.show(self, final=self._recorder.has_ended)

    @property
    def progress(self) -> float:
        return self._recorder.progress

    @property
    def steps(self) -> int:
        return self._recorder.position.steps

    @property
    def mean_returns(self) -> dict[str, float]:
        """Each policy's mean over its last 100 episodes, or NaN before its first episode."""
        return {name: scores.mean_return for name, scores in self._recorder.scores.items()}

    def __str__(self) -> str:
        recorder, progress, returns = self._recorder, self.progress, self.mean_returns
        seconds_left = recorder.position.seconds * (1 - progress) / progress if progress else 0.0
        seconds_left *= not recorder.has_ended
        title = "rating" if recorder.settings.has_pool else "mean return"
        # A policy that meets only itself has a mean return that says nothing.
        is_level = recorder.settings.self_play and not recorder.settings.has_pool
        if recorder.settings.has_pool:
            returns = {name: recorder.row(name, None)["rating"] for name in returns}
        texts = {
            name: "-" if math.isnan(mean) else f"{mean:,.2f}" for name, mean in returns.items()
        }
        for name, scores in recorder.scores.items():
            if (limits := scores.limits) and limits.mean_cost is not None:
                texts[name] += f", cost {limits.mean_cost:,.4g}"
        named = (f"{text} ({name})" if len(texts) > 1 else text for name, text in texts.items())
        return (
            f"{self.steps:,} steps, {recorder.steps_per_second:,.0f}/s, "
            f"{timedelta(seconds=math.ceil(seconds_left))} left"
        ) + f", {title} {', '.join(named)}" * (self._has_episodes and not is_level)
