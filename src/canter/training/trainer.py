"""What the training loop asks of an algorithm joined to a collector."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Protocol

from canter.collect.episodes import Episodes
from canter.policy.policy import Policy
from canter.runs.tensor_files import Snapshot


class Stopwatch:
    """Seconds spent on each activity."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[activity] += time.perf_counter() - started


class Trainer(Protocol):
    stopwatch: Stopwatch
    names: list[str]  # Of its policies. A game may add to them.

    def advance(self, steps: int, progress: float) -> tuple[int, Mapping[str, Episodes]]:
        """Train for a moment: one rollout, or more if `steps` has room for them.

        Returns the steps taken and the episodes that ended.
        """

    def policy(self, name: str) -> Policy:
        """The latest whose weights were finite."""

    def metrics(self, name: str) -> dict[str, float]:
        """Those of the latest update, and NaN before the first."""

    def snapshot(self) -> Snapshot:
        """What its constructor takes as `saved`. Each policy's own part is under "learners"."""
