"""Plays whole episodes and scores them. This imports no JAX."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

import numpy as np

from canter.collect.episodes import Episodes, EpisodeTracker, last_rows
from canter.config.seeds import Purpose
from canter.envs.contract import Environment, Outcomes, Step, lacking_policies
from canter.envs.isolation import Isolation
from canter.evaluation.play import during_evaluation, play
from canter.policy.arrays import concatenate, take
from canter.policy.policy import Policy
from canter.system.console import Warn, WarnOnce

# Where an environment has no time limit, a policy that is stuck must not hang its evaluation.
FALLBACK_TIME_LIMIT = 10_000


@dataclass(frozen=True)
class Evaluation:
    """The result of `canter.evaluate`. Returns are undiscounted sums of raw rewards.

    With many agents, each agent's episode has a return of its own.
    """

    mean_return: float
    std_return: float
    episodes: int  # Counts episodes of the environment, not of its agents.
    success_rate: float | None  # None unless the last `info` of an episode has "is_success".
    returns: tuple[float, ...] = field(repr=False)
    lengths: tuple[int, ...] = field(repr=False)
    by_policy: Mapping[str, "Evaluation"] = field(default_factory=dict, repr=False, hash=False)

    @classmethod
    def _of(cls, played: Mapping[str, Episodes], episodes: int) -> "Evaluation":
        def summary(ended: Episodes) -> Evaluation:
            returns, rate = ended.returns.astype(np.float64), success_rate(ended.success)
            return cls(
                float(returns.mean()),
                float(returns.std()),
                episodes,
                None if math.isnan(rate) else rate,
                tuple(returns.tolist()),
                tuple(map(int, ended.lengths)),
            )

        by_policy = {name: summary(ended) for name, ended in played.items()}
        return replace(summary(concatenate(list(played.values()))), by_policy=by_policy)


def success_rate(success: np.ndarray) -> float:
    """Return NaN if no episode reported is_success. Otherwise one without it is a failure."""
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
        """`seeds` are for the first reset. Only a Unity game keeps using them afterwards."""
        self._environment, self._on_step, self._env_name = environment, on_step, env_name
        self._warn = WarnOnce(warn)
        self._isolation = Isolation()
        with self._isolation.active(seeds[0]):
            environment.reset(seeds, once=True)  # Its behaviours are known only after a reset.
        self.behaviors = environment.behaviors

    def score(
        self,
        policies: Mapping[str, Policy],
        episodes: int,
        purpose: Purpose,
        seed: int,
        deterministic: bool = True,
    ) -> Evaluation:
        environment = self._environment
        rng, seeds = purpose.rng(seed, 1), purpose.env_seeds(seed, episodes)

        def policy_for(name: str) -> tuple[Policy, bool]:
            if name not in policies:
                raise lacking_policies(self._env_name, self.behaviors)
            return policies[name], deterministic

        if environment.runs_freely:
            steps = play(environment, seeds, policy_for, rng, self._env_name)
            return Evaluation._of(self._first_episodes(steps, policies.keys(), episodes), episodes)
        played = defaultdict(list)
        for start in range(0, episodes, environment.copies):
            some_seeds = seeds[start : start + environment.copies]
            with self._isolation.active(some_seeds[0]):
                steps = play(environment, some_seeds, policy_for, rng, self._env_name)
                for name, ended in self._all_episodes(steps).items():
                    played[name].append(ended)
        joined = {name: concatenate(parts) for name, parts in played.items()}
        return Evaluation._of(joined, episodes)

    def _all_episodes(self, steps: Iterable[Mapping[str, Step]]) -> dict[str, Episodes]:
        outcomes: dict[str, list[Outcomes]] = defaultdict(list)
        # A vector environment may state a shorter limit than it really has.
        limit = max(self._environment.time_limit or 0, FALLBACK_TIME_LIMIT)
        for count, latest in enumerate(steps):
            self._on_step()
            for name, step in latest.items():
                if step.outcomes is not None:
                    outcomes[name].append(step.outcomes._replace(next_observation=()))
            if count == limit and any(step.requests for step in latest.values()):
                self._warn_of_cut(limit, "max_episode_steps")
                break
        # By agent, so that the order is that of the seeds, however many copies there are.
        joined = {name: concatenate(parts) for name, parts in outcomes.items()}
        return {
            name: _episodes_in(take(rows, np.argsort(rows.agents, kind="stable")))
            for name, rows in joined.items()
        }

    def _first_episodes(
        self, steps: Iterable[Mapping[str, Step]], names: Set[str], count: int
    ) -> dict[str, Episodes]:
        """In a game that never pauses between episodes, score each behaviour's first `count`.

        Play ends when all counted episodes are over, one behaviour has reached `count`, and every
        behaviour in `names` has acted.
        """
        outcomes: dict[str, list[Outcomes]] = defaultdict(list)
        playing: dict[str, set[int]] = defaultdict(set)
        started: dict[str, int] = defaultdict(int)
        last_end = 0
        for number, latest in enumerate(steps):
            for name, (done, *_) in latest.items():
                if done is not None and (rows := np.isin(done.agents, [*playing[name]])).any():
                    outcomes[name].append(kept := take(done._replace(next_observation=()), rows))
                    if ended := kept.agents[kept.ended].tolist():
                        playing[name].difference_update(ended)
                        last_end = number
            absent = sorted(names - started.keys())
            if not any(playing.values()) and count in started.values() and not absent:
                break
            if number - last_end >= FALLBACK_TIME_LIMIT:
                if absent:
                    self._warn(
                        f"{', '.join(absent)} did not appear during evaluation, and has no score."
                    )
                if any(playing.values()):
                    self._warn_of_cut(FALLBACK_TIME_LIMIT, "the agents' Max Step")
                break
            for name, (_, requests, _) in latest.items():
                if requests is not None:
                    newcomers = [
                        agent for agent in requests.agents.tolist() if agent not in playing[name]
                    ]
                    playing[name].update(counted := newcomers[: count - started[name]])
                    started[name] += len(counted)
        return {name: _episodes_in(concatenate(parts)) for name, parts in outcomes.items()}

    def _warn_of_cut(self, limit: int, way_out: str) -> None:
        self._warn(
            f"An evaluation episode was cut off at {limit:,} steps, since the environment has no "
            f"known time limit. Set one with {way_out}."
        )


def _episodes_in(outcomes: Outcomes) -> Episodes:
    if not np.isfinite(outcomes.reward).all():
        raise during_evaluation("NaN or infinity in its reward")
    ended = outcomes.ended
    ended[last_rows(outcomes.agents)] = True  # An episode that was cut off counts as far as it got.
    return EpisodeTracker().add(outcomes.agents, outcomes.reward, ended, outcomes.success)
