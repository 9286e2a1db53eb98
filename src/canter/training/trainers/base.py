"""What the training loop is made of: a trainer, and the budgets that it spends."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

from canter.collect.episodes import Episodes
from canter.envs.contract import Behavior
from canter.learning.algorithm import Algorithm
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
    """How far the policies of one run folder may train in the next advance."""

    names: Collection[str]
    steps: int  # Until something is due, such as an evaluation or the end.
    progress: float  # The share of the run that is over, for schedules.
    stopwatch: Stopwatch


class Learned(NamedTuple):
    """What one policy did in an advance."""

    steps: int
    episodes: Episodes  # The episodes that ended.
    updates: int
    distribution: Distribution | None = None  # Of each step's action. None in compiled training.


class Trainer(Protocol):
    """Algorithms joined to an environment."""

    algorithms: dict[str, Algorithm]  # By the name of each policy added so far.

    @property
    def behaviors(self) -> Mapping[str, Behavior]:
        """The behaviours seen so far. Each needs a policy before the next advance."""

    def advance(self, budgets: Sequence[Budget]) -> Mapping[str, Learned]:
        """Train for a moment. A policy that is in no budget acts, and learns nothing."""

    def policy(self, name: str) -> Policy:
        """Return the latest policy whose weights were finite."""

    def metrics(self, name: str) -> dict[str, float]:
        """Return the metrics of the latest update, or NaNs before the first."""

    def snapshot(self, names: Collection[str]) -> Snapshot:
        """Return the state for a checkpoint. Each policy's part is at ["learners"][name]."""

    def call(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        """Call a method of the user's on each copy of the environment."""
