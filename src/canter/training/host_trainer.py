"""Trains on environments that are stepped in Python, here or in workers."""

from collections.abc import Callable, Mapping
from functools import partial

from canter.algorithms.algorithm import Algorithm
from canter.collect.checks import BoundsWatch
from canter.collect.episodes import Episodes, EpisodeTracker
from canter.collect.host import Collector
from canter.collect.transitions import Experience
from canter.config.config import Config
from canter.config.seeds import Purpose
from canter.envs.contract import Behavior
from canter.policy.policy import Policy
from canter.runs.tensor_files import Snapshot
from canter.system.console import Warn
from canter.system.guard import Guard
from canter.training.learner import HostLearner
from canter.training.states import WarmStart
from canter.training.trainer import Stopwatch


class Learners:
    """All of a trainer but its collecting: a learner for each policy."""

    def __init__(self, seed: int, saved: Snapshot | None, warn: Warn) -> None:
        self.stopwatch, self._seed, self._warn = Stopwatch(), seed, warn
        self.names: list[str] = []
        self.learners: dict[str, HostLearner] = {}
        self._trackers: dict[str, EpisodeTracker] = {}
        self._absent = dict(saved["learners"]) if saved else {}  # Saved, and not yet added again.

    def add_learner(
        self, name: str, algorithm: Algorithm, behavior: Behavior, warm_start: WarmStart | None
    ) -> None:
        rng = Purpose.WEIGHTS.rng(self._seed, len(self.names))
        name_of = partial(behavior.agent_name, name, algorithm.settings.num_envs, 0)
        saved = self._absent.get(name)
        self.learners[name] = HostLearner(algorithm, rng, self._warn, name_of, warm_start, saved)
        self._trackers[name] = EpisodeTracker()
        self._absent.pop(name, None)
        self.names.append(name)

    def learn(
        self, collected: Mapping[str, Experience], progress: float
    ) -> tuple[int, Mapping[str, Episodes]]:
        """Returns the steps and the episodes that ended."""
        episodes = {}
        for name, experience in collected.items():
            transitions = experience.transitions
            episodes[name] = self._trackers[name].add(
                experience.agents, transitions.reward, transitions.ended, experience.success
            )
            with self.stopwatch.timing("learn"):
                self.learners[name].learn(experience, progress)
        return sum(len(experience.agents) for experience in collected.values()), episodes

    def policy(self, name: str) -> Policy:
        return self.learners[name].policy()

    def metrics(self, name: str) -> dict[str, float]:
        return self.learners[name].metrics()

    def snapshot(self) -> Snapshot:
        present = {name: learner.snapshot() for name, learner in self.learners.items()}
        return {"learners": self._absent | present}


class HostTrainer(Learners):
    def __init__(
        self,
        config: Config,
        collector: Collector,
        guard: Guard,
        warn: Warn,
        saved: Snapshot | None,
        admit: Callable[[str, Behavior], tuple[Algorithm, WarmStart | None]],
    ) -> None:
        """`admit` is asked about each behaviour that appears and has not been added."""
        super().__init__(config.run.seed, saved, warn)
        self._config, self._collector, self._guard = config, collector, guard
        self._bounds, self._admit = BoundsWatch(warn), admit

    def add(self, name: str, algorithm: Algorithm, warm_start: WarmStart | None) -> None:
        self.add_learner(name, algorithm, self._collector.behaviors[name], warm_start)
        self._collector.start({name: algorithm.architecture}, algorithm.settings.noise_color)

    def advance(self, steps: int, progress: float) -> tuple[int, Mapping[str, Episodes]]:
        for name, behavior in self._collector.behaviors.items():
            if name not in self.learners:
                with self._guard.harmless():
                    admitted = self._admit(name, behavior)
                self.add(name, *admitted)
        acting = {name: learner.acting for name, learner in self.learners.items()}
        in_this_process = not self._config.run.workers
        with self.stopwatch.timing("collect"), self._guard.environment(timed=in_this_process):
            collected = self._collector.collect(acting, self._config.algorithm.rollout_size)
        for name, agents in self._collector.broken.items():
            self.learners[name].break_episodes()
            self._trackers[name].unfinished[agents] = 0
        for name, (_, transitions, _) in collected.items():
            space = self.learners[name].architecture.observation_space
            for observation in (transitions.observation, transitions.next_observation):
                self._bounds.look_at(space, observation)
        return self.learn(collected, progress)
