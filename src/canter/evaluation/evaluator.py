"""Plays whole episodes and scores them. This imports no JAX."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

import numpy as np

from canter.collect.checks import find_fault
from canter.collect.episodes import Episodes, EpisodeTracker, last_rows
from canter.config.seeds import Purpose
from canter.envs.contract import Environment, Outcomes, Requests, check_spaces, lacking_policies
from canter.envs.isolation import Isolation
from canter.envs.stacking import FrameStacked
from canter.errors import CanterError
from canter.policy.arrays import concatenate, take
from canter.policy.policy import Policy
from canter.policy.spaces import Leaves
from canter.system.console import Warn

# Where an environment has no time limit, a policy that is stuck must not hang its evaluation.
FALLBACK_TIME_LIMIT = 10_000

Decide = Callable[[str, Requests], Leaves]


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
        warn: Warn,
        on_step: Callable[[], None] = lambda: None,
        seeds: Sequence[int] = (0,),
        env_name: str = "The environment",
    ) -> None:
        """`seeds` are for the first reset, which only a game that runs freely remembers."""
        self._environment, self._on_step, self._env_name = environment, on_step, env_name
        self._warn: Warn | None = warn
        self._isolation = Isolation()
        with self._isolation.active(seeds[0]):
            environment.reset(seeds, once=True)  # Only now does it know its behaviours.
        self.behaviors, self.time_limit = environment.behaviors, environment.time_limit

    def play(
        self,
        policies: Mapping[str, Policy],
        episodes: int,
        purpose: Purpose,
        seed: int,
        deterministic: bool = True,
    ) -> Evaluation:
        checked: set[str] = set()

        def check_policies() -> None:
            for name in self.behaviors.keys() - checked:
                if name not in policies:
                    raise lacking_policies(self._env_name, self.behaviors)
                check_spaces(policies[name]._architecture, self.behaviors[name], self._env_name)
                checked.add(name)

        check_policies()
        frames = {name: policy._architecture.frame_stack for name, policy in policies.items()}
        environment = self._environment
        if max(frames.values()) > 1:
            environment = FrameStacked(environment, frames)
        rng, seeds = purpose.rng(seed, 1), purpose.env_seeds(seed, episodes)

        def decide(name: str, requests: Requests) -> Leaves:
            if name not in checked:
                check_policies()
            if fault := find_fault(self.behaviors[name].observation_space, requests.observation):
                raise _during_evaluation(fault.description)
            return policies[name]._decide(requests.observation, deterministic, rng)

        if environment.runs_freely:
            return Evaluation._of(self._play_freely(policies.keys(), seeds, decide), episodes)
        played = defaultdict(list)
        for start in range(0, episodes, environment.copies):
            some_seeds = seeds[start : start + environment.copies]
            with self._isolation.active(some_seeds[0]):
                latest = self._play_once(environment, some_seeds, decide)
            for name, own in latest.items():
                played[name].append(own)
        return Evaluation._of({name: concatenate(own) for name, own in played.items()}, episodes)

    def _play_once(
        self, environment: Environment, seeds: list[int], decide: Decide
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
        if any(step.requests for step in latest.values()):
            self._warn_of_cut(limit, "max_episode_steps")
        # By agent, so that the order is that of the seeds, however many copies there are.
        joined = {name: concatenate(parts) for name, parts in outcomes.items()}
        return {
            name: _episodes_in(take(own, np.argsort(own.agents, kind="stable")))
            for name, own in joined.items()
        }

    def _play_freely(
        self, names: Set[str], seeds: list[int], decide: Decide
    ) -> dict[str, Episodes]:
        """Of each behaviour, score the episodes that start first: as many as there are seeds.

        Play ends when none of those is still going, one behaviour has had its number, and each of
        `names` has had a turn.
        """
        latest = self._environment.reset(seeds, once=True)
        outcomes: dict[str, list[Outcomes]] = defaultdict(list)
        going: dict[str, set[int]] = defaultdict(set)
        started: dict[str, int] = defaultdict(int)
        steps_since_an_end = 0
        while any(going.values()) or len(seeds) not in started.values() or names - started.keys():
            if (steps_since_an_end := steps_since_an_end + 1) > FALLBACK_TIME_LIMIT:
                if self._warn and (absent := ", ".join(sorted(names - started.keys()))):
                    self._warn(f"{absent} did not appear during evaluation, and has no score.")
                if any(going.values()):
                    self._warn_of_cut(FALLBACK_TIME_LIMIT, "the agents' Max Step")
                break
            requests = {name: step.requests for name, step in latest.items() if step.requests}
            for name, own in requests.items():
                newcomers = [agent for agent in own.agents.tolist() if agent not in going[name]]
                going[name].update(counted := newcomers[: len(seeds) - started[name]])
                started[name] += len(counted)
            latest = self._environment.step({n: decide(n, own) for n, own in requests.items()})
            for name, (done, *_) in latest.items():
                if done is not None and (rows := np.isin(done.agents, [*going[name]])).any():
                    outcomes[name].append(kept := take(done._replace(next_observation=()), rows))
                    ended = kept.agents[kept.terminated | kept.truncated].tolist()
                    going[name].difference_update(ended)
                    steps_since_an_end *= not ended
        return {name: _episodes_in(concatenate(parts)) for name, parts in outcomes.items()}

    def _warn_of_cut(self, limit: int, way_out: str) -> None:
        if self._warn:
            self._warn(
                f"An evaluation episode was cut off at {limit:,} steps, since the environment "
                f"has no known time limit. Set one with {way_out}."
            )
        self._warn = None


def _episodes_in(outcomes: Outcomes) -> Episodes:
    if not np.isfinite(outcomes.reward).all():
        raise _during_evaluation("NaN or infinity in its reward")
    ended = outcomes.terminated | outcomes.truncated
    ended[last_rows(outcomes.agents)] = True  # One that was cut off counts as far as it got.
    return EpisodeTracker().add(outcomes.agents, outcomes.reward, ended, outcomes.success)


def _during_evaluation(description: str) -> CanterError:
    return CanterError(
        f"The environment returned {description} during evaluation. Fix the environment, or end "
        "its episode before that can happen."
    )
