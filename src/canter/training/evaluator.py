"""Plays whole episodes and scores them. This imports no JAX."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from canter.collect.checks import find_fault
from canter.collect.episodes import Episodes, EpisodeTracker
from canter.envs.contract import Environment, Outcomes, Requests
from canter.envs.stacking import FrameStacked
from canter.errors import CanterError
from canter.policy.arrays import concatenate
from canter.policy.policy import Policy
from canter.policy.spaces import Leaves
from canter.training.seeds import Purpose

# Where an environment has no time limit, a policy that is stuck must not hang its evaluation.
FALLBACK_TIME_LIMIT = 10_000


@dataclass(frozen=True)
class Evaluation:
    """The result of `canter.evaluate`. Returns are undiscounted sums of raw rewards.

    With many agents, each agent's episode has a return of its own.
    """

    mean_return: float
    std_return: float
    episodes: int  # Of the environment.
    success_rate: float | None  # None unless the last `info` of an episode has "is_success".
    returns: tuple[float, ...] = field(repr=False)
    lengths: tuple[int, ...] = field(repr=False)
    by_policy: Mapping[str, "Evaluation"] = field(default_factory=dict, repr=False, hash=False)

    @classmethod
    def _of(cls, played: Mapping[str, Episodes], episodes: int) -> "Evaluation":
        def summary(own: Episodes) -> Evaluation:
            returns, rate = own.returns.astype(np.float64), success_rate(own.success)
            return cls(
                float(returns.mean()),
                float(returns.std()),
                episodes,
                None if math.isnan(rate) else rate,
                tuple(returns.tolist()),
                tuple(map(int, own.lengths)),
            )

        by_policy = {name: summary(own) for name, own in played.items()}
        return replace(summary(concatenate(list(played.values()))), by_policy=by_policy)


def success_rate(success: np.ndarray) -> float:
    """NaN if no episode said. Otherwise one that did not say, as at a time limit, is a failure."""
    return math.nan if np.isnan(success).all() else float(np.mean(success == 1))


class Evaluator:
    """Each copy of the environment plays one episode at a time, from a seed of its own.

    Copies that ran on freely would finish their short episodes first, and bias the mean.
    """

    def __init__(
        self,
        environment: Environment,
        warn: Callable[[str], None],
        on_step: Callable[[], None] = lambda: None,
    ) -> None:
        self._environment, self._on_step = environment, on_step
        self._warn: Callable[[str], None] | None = warn
        environment.reset([0], once=True)  # Only now does it know its behaviours.
        self.behaviors, self.time_limit = environment.behaviors, environment.time_limit

    def play(
        self,
        policies: Mapping[str, Policy],
        episodes: int,
        purpose: Purpose,
        seed: int,
        deterministic: bool = True,
    ) -> Evaluation:
        frames = {name: policy._architecture.frame_stack for name, policy in policies.items()}
        environment = self._environment
        if max(frames.values()) > 1:
            environment = FrameStacked(environment, frames)
        rng, seeds = purpose.rng(seed, 1), purpose.env_seeds(seed, episodes)

        def decide(name: str, requests: Requests) -> Leaves:
            if fault := find_fault(self.behaviors[name].observation_space, requests.observation):
                raise _during_evaluation(fault.description)
            return policies[name]._decide(requests.observation, deterministic, rng)

        played = defaultdict(list)
        for start in range(0, episodes, environment.copies):
            some_seeds = seeds[start : start + environment.copies]
            for name, own in self._play_once(environment, some_seeds, decide).items():
                played[name].append(own)
        return Evaluation._of({name: concatenate(own) for name, own in played.items()}, episodes)

    def _play_once(
        self, environment: Environment, seeds: list[int], decide: Callable[[str, Requests], Leaves]
    ) -> dict[str, Episodes]:
        latest = environment.reset(seeds, once=True)
        outcomes: dict[str, list[Outcomes]] = defaultdict(list)
        # A vector environment may state a shorter limit than it really has.
        limit = max(self.time_limit or 0, FALLBACK_TIME_LIMIT)
        for _ in range(limit):
            requests = {name: step.requests for name, step in latest.items() if step.requests}
            if not requests:
                break
            latest = environment.step({name: decide(name, own) for name, own in requests.items()})
            self._on_step()
            for name, step in latest.items():
                if step.outcomes is not None:
                    outcomes[name].append(step.outcomes._replace(next_observation=()))
        if self._warn and any(step.requests for step in latest.values()):
            self._warn(
                f"An evaluation episode was cut off at {limit:,} steps, since the environment "
                "has no known time limit. Set one with max_episode_steps."
            )
            self._warn = None
        return {name: _episodes_in(concatenate(parts)) for name, parts in outcomes.items()}


def _episodes_in(outcomes: Outcomes) -> Episodes:
    if not np.isfinite(outcomes.reward).all():
        raise _during_evaluation("NaN or infinity in its reward")
    ended = outcomes.terminated | outcomes.truncated
    _, from_the_end = np.unique(outcomes.agents[::-1], return_index=True)
    ended[-1 - from_the_end] = True  # An episode that was cut off counts as far as it got.
    return EpisodeTracker().add(outcomes.agents, outcomes.reward, ended, outcomes.success)


def _during_evaluation(description: str) -> CanterError:
    return CanterError(
        f"The environment returned {description} during evaluation. Fix the environment, or end "
        "its episode before that can happen."
    )
