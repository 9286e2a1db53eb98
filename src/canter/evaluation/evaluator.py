"""Plays whole episodes and scores them. This imports no JAX."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from functools import partial
from typing import Any

import numpy as np

from canter.collect.episodes import Episodes, EpisodeTracker, last_rows
from canter.config.seeds import Purpose
from canter.envs.contract import Environment, Outcomes, Step, lacking_policies
from canter.envs.isolation import Isolation
from canter.envs.opponents.arena import Result
from canter.envs.opponents.games import GameArena, check_has_rivals
from canter.envs.opponents.players import Opponent
from canter.envs.opponents.teams import TeamArena
from canter.envs.results import no_info
from canter.evaluation.play import during_evaluation, play
from canter.evaluation.scoring import Evaluation, evaluation_of, with_results
from canter.evaluation.tape import Tape
from canter.policy.arrays import concatenate, take
from canter.policy.policy import Policy
from canter.system.console import Warn, WarnOnce

# Where an environment has no time limit, a policy that is stuck must not hang its evaluation.
FALLBACK_TIME_LIMIT = 10_000
_SECONDS_BETWEEN_NOTES = 5.0

Steps = Iterator[Mapping[str, Step]]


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
        say: Callable[[str], None] = lambda text: None,
    ) -> None:
        """`seeds` are for the first reset. Only a Unity game keeps using them afterwards.
        `say` is told how far a long evaluation has come."""
        self._environment, self._on_step, self._env_name = environment, on_step, env_name
        self._warn, self._say = WarnOnce(warn), say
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
        opponent: Opponent | None = None,
        tape: Tape | None = None,
    ) -> Evaluation:
        """Against an `opponent`, the policies take each team in turn."""
        rng, seeds = purpose.rng(seed, 1), purpose.env_seeds(seed, episodes)

        def policy_for(name: str) -> tuple[Policy, bool]:
            if name not in policies:
                raise lacking_policies(self._env_name, self.behaviors)
            return policies[name], deterministic

        progress = _Progress(self._say, episodes)

        def play_on(environment: Environment, seeds: Sequence[int]) -> Steps:
            return progress.of(play(environment, seeds, policy_for, rng, self._env_name, tape=tape))

        environment: Any = self._environment
        if environment.runs_freely and opponent:
            return self._score_teams(
                partial(play_on, seeds=seeds), opponent, episodes, rng, progress
            )
        if environment.runs_freely:
            steps = play_on(environment, seeds)
            first = self._first_episodes(steps, policies.keys(), episodes, progress)
            return evaluation_of(first, episodes, self._warn)
        environment = GameArena(environment, rng, opponent) if opponent else environment
        played = defaultdict(list)
        for start in range(0, episodes, environment.copies):
            some_seeds = seeds[start : start + environment.copies]
            with self._isolation.active(some_seeds[0]):
                for name, ended in self._all_episodes(play_on(environment, some_seeds)).items():
                    played[name].append(ended._replace(rows=start + ended.rows))
            progress.episodes += len(some_seeds)
        return self._summary(played, episodes, environment.results if opponent else ())

    def _score_teams(
        self,
        play_on: Callable[[Environment], Steps],
        opponent: Opponent,
        episodes: int,
        rng: np.random.Generator,
        progress: "_Progress",
    ) -> Evaluation:
        """In a game that never pauses, one team plays all its episodes and then the next."""
        environment: Any = self._environment
        played, results, done = defaultdict(list), [], list[int]()
        team: int | None = None
        while team is not None or not done:
            arena = TeamArena(environment, rng, opponent, first_team=team)
            first = self._first_episodes(play_on(arena), set(), -(-episodes // 2), progress)
            check_has_rivals({f"team {number}": names for number, names in arena.teams.items()})
            for name, ended in first.items():
                played[name].append(ended._replace(rows=len(done) * 2**32 + ended.rows))
            results += arena.results
            done += [number for number in arena.teams if arena.learns("", number)]
            team = min(arena.teams.keys() - done, default=None)
        return self._summary(played, episodes, results)

    def _summary(
        self, played: dict[str, list[Episodes]], episodes: int, results: Sequence[Result]
    ) -> Evaluation:
        for game, result in enumerate(results, episodes):
            if not result.has_moved:  # Such as a hand of poker in which the opponent folds at once.
                columns = map(np.array, ([game], [result.own_return], [0]))
                played[result.behaviors[0]].append(Episodes._make((*columns, no_info(1))))
        joined = {name: concatenate(parts) for name, parts in played.items()}
        return with_results(evaluation_of(joined, episodes, self._warn), results)

    def _all_episodes(self, steps: Iterable[Mapping[str, Step]]) -> dict[str, Episodes]:
        """Play to the end. Each episode's `rows` is the copy that it was played in."""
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
        played = {}
        for name, parts in outcomes.items():
            joined = concatenate(parts)
            ended = _episodes_in(ordered := take(joined, np.argsort(joined.agents, kind="stable")))
            copies = ordered.agents[ended.rows] % self._environment.copies
            played[name] = ended._replace(rows=copies)
        return played

    def _first_episodes(
        self,
        steps: Iterable[Mapping[str, Step]],
        names: Set[str],
        count: int,
        progress: "_Progress",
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
                        last_end, progress.episodes = number, started[name] - len(playing[name])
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


class _Progress:
    """Says every few seconds how far an evaluation has come, so a quick one says nothing."""

    def __init__(self, say: Callable[[str], None], total: int) -> None:
        self._say, self._total = say, total
        self.episodes = self._steps = 0
        self._due = time.perf_counter() + _SECONDS_BETWEEN_NOTES

    def of(self, steps: Iterable[Mapping[str, Step]]) -> Iterator[Mapping[str, Step]]:
        for latest in steps:
            self._steps += sum(
                len(step.outcomes.agents) for step in latest.values() if step.outcomes
            )
            if (now := time.perf_counter()) >= self._due:
                self._due = now + _SECONDS_BETWEEN_NOTES
                done = f"{self.episodes} of {self._total} episodes"
                self._say(f"Evaluating: {done} are done, after {self._steps:,} steps.")
            yield latest


def _episodes_in(outcomes: Outcomes) -> Episodes:
    if not np.isfinite(outcomes.reward).all():
        raise during_evaluation("NaN or infinity in its reward")
    ended = outcomes.ended
    ended[last_rows(outcomes.agents)] = True  # An episode that was cut off counts as far as it got.
    return EpisodeTracker().add(outcomes.agents, outcomes.reward, ended, outcomes.info)
