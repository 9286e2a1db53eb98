"""Joins an algorithm to a collector. The training loop drives either kind in the same way."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol

import jax
import numpy as np

from canter.algorithms.algorithm import Algorithm, Metrics, new_key
from canter.collect import compiled
from canter.collect.checks import check_finite
from canter.collect.episodes import Episodes, EpisodeTracker
from canter.collect.host import HostCollector
from canter.collect.rollouts import RolloutQueue, rollout_shape
from canter.collect.transitions import Acting, Experience, Transitions
from canter.config.config import Config
from canter.envs.compiled.batch import CompiledBatch
from canter.envs.contract import DEFAULT_BEHAVIOR, Behavior
from canter.policy.arrays import Array
from canter.policy.noise import Noise
from canter.policy.policy import Policy
from canter.training import runtime
from canter.training.evaluation import FALLBACK_TIME_LIMIT, Evaluation
from canter.training.seeds import Purpose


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

    def advance(self, steps: int, progress: float) -> tuple[int, Mapping[str, Episodes]]:
        """Train for a moment: one rollout, or more if `steps` has room for them.

        Returns the steps taken and the episodes that ended.
        """

    def policy(self, name: str) -> Policy: ...

    def metrics(self, name: str) -> dict[str, float]:
        """Those of the latest update."""


def _on_device(algorithm: Algorithm) -> Algorithm:
    return jax.device_put(jax.tree.map(np.float32, algorithm))


def _to_numpy(tree: Any) -> Any:
    return jax.tree.map(np.asarray, tree)


_start = runtime.jit(compiled.start, static_argnums=(0, 1, 2))
_train = runtime.jit(compiled.train, static_argnums=(0, 1, 2), donate_argnums=(4, 5))
_play = runtime.jit(compiled.play, static_argnums=(0, 1, 2))


class CompiledTrainer:
    # A call returns to Python after this many steps or gradient steps: a fraction of a second.
    _STEPS_PER_CALL, _GRADIENT_STEPS_PER_CALL = 2**15, 512

    def __init__(self, config: Config, env: CompiledBatch, algorithm: Algorithm) -> None:
        run, settings = config.run, algorithm.settings
        self.stopwatch = Stopwatch()
        self._architecture, self._run = algorithm.architecture, run
        self._evaluation_env = CompiledBatch(env.env, env.time_limit or FALLBACK_TIME_LIMIT)
        self._size, self._tracker = settings.rollout_size, EpisodeTracker()
        most_rollouts = max(1, self._STEPS_PER_CALL // self._size)
        affordable = int(self._GRADIENT_STEPS_PER_CALL / algorithm.gradient_steps)
        self._rollouts_per_call = max(1, min(most_rollouts, affordable))

        state = algorithm.init(Purpose.WEIGHTS.rng(run.seed, 0), settings.num_envs)
        self._weights = algorithm.acting(state).weights
        self._metrics: Metrics = {}
        self._algorithm, self._state = _on_device(algorithm), jax.device_put(state)
        rollouts = math.ceil(run.steps / self._size) if run.steps else math.inf
        self._horizon = compiled.Horizon(np.float32(rollouts), np.float32(run.episodes or math.inf))
        noise = Noise(settings.noise_color, self._architecture.noise_size)
        with self.stopwatch.timing("compile"):
            key = new_key(Purpose.TRAINING.rng(run.seed))
            self._collection = _start(env, noise, settings.num_envs, key)
            self._train = _train.lower(env, noise, most_rollouts, *self._arguments(1)).compile()

    def _arguments(self, rollouts: int) -> tuple[Any, ...]:
        return self._algorithm, self._state, self._collection, self._horizon, np.int32(rollouts)

    def advance(self, steps: int, progress: float) -> tuple[int, Mapping[str, Episodes]]:
        rollouts = min(math.ceil(steps / self._size), self._rollouts_per_call)
        with self.stopwatch.timing("learn"):
            self._state, self._collection, report = self._train(*self._arguments(rollouts))
            done, reward, ended, self._metrics, self._weights = _to_numpy(report)
        reward, ended = reward[:done], ended[:done]
        agents = np.tile(np.arange(reward.shape[-1], dtype=np.int32), reward[..., 0].size)
        episodes = self._tracker.add(agents, reward.reshape(-1), ended.reshape(-1))
        return reward.size, {DEFAULT_BEHAVIOR: episodes}

    def policy(self, name: str) -> Policy:
        return Policy(self._architecture, self._weights)

    def metrics(self, name: str) -> dict[str, float]:
        return {key: float(value) for key, value in self._metrics.items()}

    def evaluate(self, policies: Mapping[str, Policy]) -> dict[str, Evaluation]:
        """Play the same episodes each time, on the compiled environment."""
        key = new_key(Purpose.PERIODIC_EVALUATION.rng(self._run.seed))
        weights = policies[DEFAULT_BEHAVIOR]._weights
        env, episodes = self._evaluation_env, self._run.eval_episodes
        returns, lengths = _to_numpy(_play(env, self._architecture, episodes, weights, key))
        return {DEFAULT_BEHAVIOR: Evaluation._of(returns, lengths, np.full(len(returns), np.nan))}


def _update_and_act(
    algorithm: Algorithm, state: Any, rollout: Transitions, progress: Array
) -> tuple[Any, Metrics, Acting]:
    state, metrics = algorithm.update(state, rollout, progress)
    return state, metrics, algorithm.acting(state)


_update = runtime.jit(_update_and_act, donate_argnums=1)


class HostLearner:
    """One policy's algorithm, fed with experience from outside JAX."""

    def __init__(
        self, algorithm: Algorithm, dense: bool, rng: np.random.Generator, stopwatch: Stopwatch
    ) -> None:
        settings = algorithm.settings
        shape = rollout_shape(settings.rollout_steps, settings.num_envs, dense)
        state = algorithm.init(rng, shape[1])
        self.architecture = algorithm.architecture
        self.acting = algorithm.acting(state)
        self.metrics: Metrics = {}
        self._algorithm, self._state = _on_device(algorithm), jax.device_put(state)
        self._queue, self._stopwatch = RolloutQueue(shape, dense), stopwatch
        self._update: Any = None

    def learn(self, experience: Experience, progress: float) -> None:
        for rollout in self._queue.add(experience):
            arguments = self._algorithm, self._state, rollout, np.float32(progress)
            if self._update is None:
                with self._stopwatch.timing("compile"):
                    self._update = _update.lower(*arguments).compile()
            with self._stopwatch.timing("learn"):
                self._state, self.metrics, acting = self._update(*arguments)
                self.acting = Acting(_to_numpy(acting.weights), bool(acting.warming_up))


class HostTrainer:
    def __init__(
        self,
        config: Config,
        collector: HostCollector,
        behaviors: Mapping[str, Behavior],
        algorithms: Mapping[str, Algorithm],
    ) -> None:
        self.stopwatch = Stopwatch()
        self._collector, self._size = collector, config.algorithm.rollout_size
        self._learners = {
            name: HostLearner(
                algorithm,
                behaviors[name].dense,
                Purpose.WEIGHTS.rng(config.run.seed, index),
                self.stopwatch,
            )
            for index, (name, algorithm) in enumerate(algorithms.items())
        }
        self._trackers = {name: EpisodeTracker() for name in algorithms}
        self._steps = 0

    def advance(self, steps: int, progress: float) -> tuple[int, Mapping[str, Episodes]]:
        with self.stopwatch.timing("collect"):
            acting = {name: learner.acting for name, learner in self._learners.items()}
            collected = self._collector.collect(acting, self._size)
        episodes, before = {}, self._steps
        for name, experience in collected.items():
            learner, transitions = self._learners[name], experience.transitions
            check_finite(experience, learner.architecture.observation_space, before)
            ended = transitions.terminated | transitions.truncated
            episodes[name] = self._trackers[name].add(
                experience.agents, transitions.reward, ended, experience.success
            )
            learner.learn(experience, progress)
            self._steps += len(experience.agents)
        return self._steps - before, episodes

    def policy(self, name: str) -> Policy:
        learner = self._learners[name]
        return Policy(learner.architecture, learner.acting.weights)

    def metrics(self, name: str) -> dict[str, float]:
        return {key: float(value) for key, value in self._learners[name].metrics.items()}
