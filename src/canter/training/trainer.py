"""What the training loop is made of: a trainer, the budgets that it spends, and hooks."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple, Protocol

from canter.algorithms.algorithm import Algorithm
from canter.collect.episodes import Episodes
from canter.envs.contract import Behavior
from canter.policy.distributions import Distribution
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


class Budget(NamedTuple):
    """What one run folder allows its policies in the next advance."""

    names: Collection[str]
    steps: int  # Until something is due, such as an evaluation or the end.
    progress: float  # The share of the run that is over, for schedules.
    stopwatch: Stopwatch


class Learned(NamedTuple):
    """What one policy did in an advance."""

    steps: int
    episodes: Episodes  # Those that ended.
    updates: int
    distribution: Distribution | None = None  # That of each step, where Python has seen it.


class Trainer(Protocol):
    """Algorithms joined to an environment."""

    algorithms: dict[str, Algorithm]  # Of the policies that it has so far.

    @property
    def behaviors(self) -> Mapping[str, Behavior]:
        """Each needs a policy before the next advance. A game may add to them."""

    def advance(self, budgets: Sequence[Budget]) -> Mapping[str, Learned]:
        """Train for a moment. A policy that is in no budget acts, and learns nothing."""

    def policy(self, name: str) -> Policy:
        """The latest whose weights were finite."""

    def metrics(self, name: str) -> dict[str, float]:
        """Those of the latest update, and NaN before the first."""

    def snapshot(self, names: Collection[str]) -> Snapshot:
        """For a checkpoint of these policies. Each one's own part is under "learners"."""


class Hook:
    """Work that follows training and is no part of it, such as a progress bar or a curriculum."""

    def running(self) -> AbstractContextManager[None]:
        """Around a recorder's work, its last checkpoint included."""
        return nullcontext()

    def after_advance(self, learned: Mapping[str, Learned]) -> None:
        """Once that has been recorded. No learner is in the middle of an update."""
