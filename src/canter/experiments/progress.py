"""One progress line for many jobs."""

import time
from datetime import timedelta
from typing import NamedTuple

from canter.experiments.jobs import JobProgress, JobResult


class _Status(NamedTuple):
    progress: float
    text: str

    def __str__(self) -> str:
        return self.text


class ProgressLine:
    def __init__(self, unit: str, total: int, done: int) -> None:
        self._unit, self._total, self._done, self._steps = unit, total, done, 0
        self._started_at, self._done_at_start = time.perf_counter(), done
        self._running: dict[str, JobProgress] = {}

    def update(self, name: str, event: JobProgress | JobResult) -> None:
        earlier = self._running.pop(name, None)
        if isinstance(event, JobProgress):
            self._running[name] = event
            self._steps += max(0, event.steps - (earlier.steps if earlier else 0))
        else:
            self._done += 1

    def status(self) -> _Status:
        done = self._done + sum(job.progress for job in self._running.values())
        seconds, gained = time.perf_counter() - self._started_at, done - self._done_at_start
        text = f"{self._done} of {self._total} {self._unit} done, {len(self._running)} going"
        if gained:
            left = timedelta(seconds=round(seconds * (self._total - done) / gained))
            text += f", {self._steps / seconds:,.0f} steps/s, {left} left"
        return _Status(done / self._total, text)
