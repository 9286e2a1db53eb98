"""Trains on an environment written in JAX, a fraction of a second at a time."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from canter.collect.checks import BoundsWatch, Fault, find_fault
from canter.collect.episodes import Episodes, EpisodeTracker
from canter.collect.transitions import Acting
from canter.config.config import Config
from canter.config.seeds import Purpose
from canter.envs.compiled.batch import CompiledBatch
from canter.envs.contract import DEFAULT_BEHAVIOR
from canter.envs.results import no_info
from canter.errors import CanterError
from canter.evaluation.scoring import Evaluation, evaluation_of
from canter.hardware import jax_setup
from canter.hardware.updating import updating
from canter.learning.algorithm import Algorithm, new_key
from canter.learning.states import (
    filled_from,
    named_arrays,
    to_numpy,
)
from canter.policy.noise import Noise
from canter.policy.policy import Policy
from canter.policy.spaces import field_name, walk
from canter.runs.tensor_files import Snapshot
from canter.system.console import Warn
from canter.training.learner import Learner, Start
from canter.training.trainers import compiled_loop
from canter.training.trainers.base import Budget, Learned

_STEPS_PER_CALL, _GRADIENT_STEPS_PER_CALL = 2**15, 512

_start = jax.jit(compiled_loop.start, static_argnums=(0, 1, 2, 3))
_train = jax.jit(compiled_loop.train, static_argnums=(0, 1, 2), donate_argnums=(4, 5))
_play = jax.jit(compiled_loop.play, static_argnums=(0, 1, 2))


class CompiledTrainer:
    def __init__(
        self,
        config: Config,
        env: CompiledBatch,
        algorithm: Algorithm,
        warn: Warn,
        start: Start,
        saved: Snapshot | None,
        evaluates: bool = True,
    ) -> None:
        """`saved` is the result of `snapshot`, to resume from."""
        run, settings = config.run, algorithm.settings
        self.behaviors = {DEFAULT_BEHAVIOR: env.behavior}
        self.algorithms = {DEFAULT_BEHAVIOR: algorithm}
        self._architecture, self._is_twin = algorithm.architecture, env.is_twin
        self._bounds = BoundsWatch(warn)
        self._size, self._tracker = settings.rollout_size, EpisodeTracker()
        most_rollouts = max(1, _STEPS_PER_CALL // self._size)
        affordable = int(_GRADIENT_STEPS_PER_CALL / settings.gradient_steps)
        self._rollouts_per_call = max(1, min(most_rollouts, affordable))
        rollouts = math.ceil(run.steps / self._size) if run.steps else math.inf
        self._totals = compiled_loop.Totals(
            np.float32(rollouts), np.float32(run.episodes or math.inf)
        )

        noise = Noise(settings.noise_color, self._architecture.output.noise_size)
        key = new_key(Purpose.TRAINING.rng(run.seed))
        starting = _start.trace(env, noise, self._architecture, settings.num_envs, key)
        self._collection = starting.out_info
        if saved:
            self._collection = jax.device_put(filled_from(saved["collection"], self._collection))
            self._tracker.unfinished = saved["unfinished_episodes"]
        rng = Purpose.WEIGHTS.rng(run.seed, 0)
        self._learner = Learner(algorithm, rng, start, warn, settings.num_envs, same_episodes=True)
        self._evaluation_key = new_key(Purpose.PERIODIC_EVALUATION.rng(run.seed))
        lowered = _train.lower(env, noise, most_rollouts, *self._arguments(1))
        compile_ = partial(jax_setup.compile_lowered, architecture=self._architecture)
        compiling = jax_setup.in_background(partial(compile_, lowered, rows=algorithm.most_rows))
        if not saved:
            self._collection = compile_(starting.lower())(key)
        if run.eval_every and evaluates:
            fixed = env, self._architecture, run.eval_episodes
            playing = _play.lower(
                *fixed, to_numpy(self._learner.acting.weights), self._evaluation_key, np.True_
            )
            self._play = compile_(playing)
        self._train = compiling.result()
        self._learner.expect_metrics(lowered.out_info[2].metrics)

    def advance(self, budgets: Sequence[Budget]) -> Mapping[str, Learned]:
        (budget,) = budgets
        # It pauses for each review, or the result would depend on where else it pauses.
        steps = min(budget.steps, self._learner.reviewer.steps_until_due)
        rollouts = min(math.ceil(steps / self._size), self._rollouts_per_call)
        with budget.stopwatch.timing("learn"), updating(self._learner.algorithm):
            self._learner.state, self._collection, report = self._train(*self._arguments(rollouts))
            report = to_numpy(report)
        reward, terminated, ended, leaf_faults = (part[: report.rollouts] for part in report.steps)
        self._check(reward, leaf_faults)
        if report.outliers is not None:
            self._report_outliers(report.outliers, reward.shape)
        self._learner.accept(report.metrics, Acting(report.weights, False), report.is_finite)
        agents = np.tile(np.arange(reward.shape[-1], dtype=np.int32), reward[..., 0].size)
        episodes = self._tracker.add(agents, reward.reshape(-1), ended.reshape(-1))
        flat = (part.reshape(-1) for part in (reward, terminated, ended))
        self._learner.reviewer.add(agents, *flat)
        self._learner.review(self._progress())
        return {DEFAULT_BEHAVIOR: Learned(reward.size, episodes, int(report.rollouts))}

    def policy(self, name: str) -> Policy:
        return self._learner.policy()

    def metrics(self, name: str) -> dict[str, float]:
        return self._learner.metrics()

    def snapshot(self, names: Collection[str]) -> Snapshot:
        return {
            "learners": {DEFAULT_BEHAVIOR: self._learner.snapshot()},
            "collection": named_arrays(self._collection),
            "unfinished_episodes": self._tracker.unfinished,
        }

    def call(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        way_out = "Train on the Gymnasium environment itself, with --env-backend gymnasium."
        if not self._is_twin:
            way_out = "Keep what changes in the environment's state, which its step can read."
        raise CanterError(f"{method} cannot be called on a compiled environment. {way_out}")

    def evaluate(self, policies: Mapping[str, Policy]) -> Evaluation:
        """Play the same episodes each time, on the compiled environment."""
        policy = policies[DEFAULT_BEHAVIOR]
        weights, deterministic = policy._weights, policy.deterministic
        returns, lengths = to_numpy(
            self._play(weights, self._evaluation_key, np.bool_(deterministic))
        )
        played = Episodes(np.arange(len(returns)), returns, lengths, no_info(len(returns)))
        return evaluation_of({DEFAULT_BEHAVIOR: played}, len(returns), deterministic=deterministic)

    def _progress(self) -> float:
        done = int(self._collection.rollouts), int(self._collection.episodes)
        return float(max(own / total for own, total in zip(done, self._totals, strict=True)))

    def _arguments(self, rollouts: int) -> tuple[Any, ...]:
        return (
            self._learner.on_device,
            self._learner.state,
            self._collection,
            self._totals,
            np.int32(rollouts),
        )

    def _check(self, reward: np.ndarray, leaf_faults: np.ndarray) -> None:
        """`reward` is [rollouts, T, N], and `leaf_faults` has one more axis, for the leaves."""
        space = self._architecture.observation_space
        faults = [find_fault(space, (), reward.reshape(-1))]
        for (path, leaf), codes in zip(walk(space), np.moveaxis(leaf_faults, -1, 0), strict=True):
            if (worst := codes.max()) == compiled_loop.UNUSABLE:
                what = "NaN or infinity" if leaf.kind == "box" else f"a value outside {leaf}"
                if leaf.kind == "box" and leaf.is_whole:
                    what = f"a value that {leaf.dtype} cannot hold"
                faults.append(Fault(int(codes.argmax()), f"{what} in its {field_name(path)}"))
            elif worst == compiled_loop.OUT_OF_BOUNDS:
                self._bounds.report(path, leaf)
        if fault := min(filter(None, faults), default=None):
            raise fault.error(*self._locate(reward.shape, 0, fault.row))

    def _report_outliers(self, outliers: Any, shape: tuple[int, ...]) -> None:
        found = [outlier.is_found for outlier in (outliers[0], *outliers[1].values())]
        for rollout in np.flatnonzero(np.any(found, axis=0)).tolist():
            in_rollout = jax.tree.map(itemgetter(rollout), outliers)
            self._learner.outliers.report(in_rollout, partial(self._locate, shape, rollout))

    def _locate(self, shape: tuple[int, ...], rollout: int, row: int) -> tuple[str, int]:
        """Return the environment and step number of `row` in rollout `rollout` of the last call."""
        rollouts, steps, copies = shape
        earlier = (int(self._collection.rollouts) - rollouts + rollout) * steps
        return f"Environment {row % copies}", earlier + row // copies + 1
