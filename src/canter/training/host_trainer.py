"""Trains on environments that are stepped in Python, here or in workers."""

from collections.abc import Mapping

from canter.algorithms.algorithm import Algorithm
from canter.collect.checks import BoundsWatch
from canter.collect.episodes import Episodes, EpisodeTracker
from canter.collect.host import Collector
from canter.config.config import Config
from canter.policy.policy import Policy
from canter.runs.archive import Snapshot
from canter.training.guard import Guard
from canter.training.host_learner import HostLearner
from canter.training.seeds import Purpose
from canter.training.states import HeadStart
from canter.training.trainer import Stopwatch


class HostTrainer:
    def __init__(
        self,
        config: Config,
        collector: Collector,
        algorithms: Mapping[str, Algorithm],
        guard: Guard,
        bounds: BoundsWatch,
        head_starts: Mapping[str, HeadStart],
        saved: Snapshot | None,
    ) -> None:
        self.stopwatch = Stopwatch()
        self._config, self._collector, self._guard, self._bounds = config, collector, guard, bounds
        self._learners = {
            name: HostLearner(
                algorithm,
                collector.behaviors[name].dense,
                Purpose.WEIGHTS.rng(config.run.seed, index),
                head_starts.get(name),
                saved["learners"][name] if saved else None,
            )
            for index, (name, algorithm) in enumerate(algorithms.items())
        }
        self._trackers = {name: EpisodeTracker() for name in algorithms}
        architectures = {name: algorithm.architecture for name, algorithm in algorithms.items()}
        collector.start(architectures, config.algorithm.noise_color)

    def advance(self, steps: int, progress: float) -> tuple[int, Mapping[str, Episodes]]:
        acting = {name: learner.acting for name, learner in self._learners.items()}
        in_this_process = not self._config.run.workers
        with self.stopwatch.timing("collect"), self._guard.environment(timed=in_this_process):
            collected = self._collector.collect(acting, self._config.algorithm.rollout_size)
        episodes = {}
        for name, experience in collected.items():
            learner, transitions = self._learners[name], experience.transitions
            for observation in (transitions.observation, transitions.next_observation):
                self._bounds.look_at(learner.architecture.observation_space, observation)
            ended = transitions.terminated | transitions.truncated
            episodes[name] = self._trackers[name].add(
                experience.agents, transitions.reward, ended, experience.success
            )
            with self.stopwatch.timing("learn"):
                learner.learn(experience, progress)
        return sum(len(experience.agents) for experience in collected.values()), episodes

    def policy(self, name: str) -> Policy:
        return self._learners[name].policy()

    def metrics(self, name: str) -> dict[str, float]:
        return self._learners[name].metrics()

    def snapshot(self) -> Snapshot:
        return {"learners": {name: learner.snapshot() for name, learner in self._learners.items()}}
