"""Plays whole episodes and scores them. This imports no JAX."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from functools import partial
from typing import Any

import numpy as np

from canter.collect.episodes import Episodes, EpisodeTracker, last_rows, unplayed_episodes
from canter.collect.meter import Meter
from canter.config.seeds import Purpose
from canter.envs.contract import Environment, Outcomes, Step
from canter.envs.fitting import lacking_policies
from canter.envs.opponents.arena import Result
from canter.envs.opponents.games import GameArena, check_has_rivals
from canter.envs.opponents.players import FixedPlayer
from canter.envs.opponents.teams import TeamArena
from canter.envs.results import CUT
from canter.envs.user_code.isolation import Isolation
from canter.envs.wrapping import Wrapping
from canter.evaluation.cut_games import warning_of_cut_games
from canter.evaluation.patience import Patience
from canter.evaluation.play import during_evaluation, play
from canter.evaluation.recording import DemonstrationRecorder
from canter.evaluation.scoring import Evaluation, evaluation_of, with_results
from canter.policy.arrays import concatenate, take
from canter.policy.policy import Handover, Policy
from canter.system.console import Warn, WarnOnce

_SECONDS_BETWEEN_NOTES = 5.0
FEWEST_ON_A_BUDGET = 4  # Episodes. Fewer would give an interval too wide to say anything.

Steps = Iterator[Mapping[str, Step]]
Given = Policy | Mapping[str, Policy] | FixedPlayer
Played = dict[str, list[Episodes]]  # By behaviour.


class Evaluator:
    """Each copy of the environment plays one episode at a time, from a seed of its own.

    Copies that ran on freely would finish their short episodes first, and bias the mean.
    """

    def __init__(
        self,
        environment: Environment,
        warn: Warn,
        on_step: Callable[[], None] = lambda: None,
        env_name: str = "The environment",
        say: Callable[[str], None] = lambda text: None,
        seeds_each_copy: bool = False,
        needs_costs: bool = False,
    ) -> None:
        """`say` is told how far a long evaluation has come. Unless it `seeds_each_copy`, an
        episode may depend on which others are played beside it, as in a vector environment.
        With `needs_costs`, a policy with a cost limit cannot be scored without them."""
        self._needs_costs, self._limits = needs_costs, Handover()
        self._copies, self._seeds_each_copy = environment.copies, seeds_each_copy
        self._budget = math.inf
        self._environment, self._on_step, self._env_name = environment, on_step, env_name
        self._warn, self._say = WarnOnce(warn), say
        self._isolation, self._patience = Isolation(), Patience(environment.time_limit)

    def for_a_baseline(
        self, one_at_a_time: bool, budget: int | None, patience: int | None
    ) -> "Evaluator":
        """Another evaluator of the same copies, which warns of nothing. It starts no more episodes
        after `budget` steps, and cuts off one that has no time limit after `patience`."""
        own = Evaluator(self._environment, lambda _: None, self._on_step, self._env_name, self._say)
        own._copies = 1 if one_at_a_time and self._seeds_each_copy else self._copies
        own._budget, own._limits = budget or math.inf, self._limits
        own._patience = Patience(self._environment.time_limit, patience)
        return own

    def score(
        self,
        given: Given,
        episodes: int,
        purpose: Purpose,
        seed: int,
        opponent: FixedPlayer | None = None,
        recorder: DemonstrationRecorder | None = None,
        first: int = 0,
    ) -> Evaluation:
        """Play the episodes that follow the `first` ones of this purpose and seed.

        Against an `opponent`, the policies take each team in turn.
        """
        rng = purpose.rng(seed, 1, *[first] * bool(first))
        seeds = purpose.env_seeds(seed, first + episodes)[first:]
        named = given if isinstance(given, Mapping) else {}
        policies = [given] if isinstance(given, Policy) else list(named.values())
        self._patience.note_lengths(
            own._handover.longest_episode * own._architecture.action_repeat for own in policies
        )
        policy_for, progress = partial(self._policy_for, given), _Progress(self._say, episodes)

        # A baseline's draws must not move those of the opponent, whose luck it is to share.
        own_rng = rng if policies else purpose.rng(seed, 2)

        def play_on(environment: Environment, seeds: Sequence[int]) -> Steps:
            return progress.of(
                play(environment, seeds, policy_for, own_rng, self._env_name, recorder=recorder)
            )

        self._limits = limits = policies[0]._handover if policies else self._limits
        wrapping = Wrapping(
            reads_costs=limits.cost_limit is not None,
            reads_amounts=limits.smoothness is not None,
            needs_costs=self._needs_costs,
        )
        is_one_agent = not hasattr(self._environment, "seat")
        environment: Any = wrapping.around(self._environment) if is_one_agent else self._environment
        played: Played = defaultdict(list)
        results: Sequence[Result] = ()
        if environment.runs_freely and opponent:
            arenas = partial(TeamArena, environment, rng, opponent)
            results = self._play_teams(
                arenas, partial(play_on, seeds=seeds), episodes, progress, played
            )
        elif environment.runs_freely:
            names = named.keys()
            found = self._first_episodes(play_on(environment, seeds), names, episodes, progress)
            played = {name: [ended] for name, ended in found.items()}
        else:
            environment = GameArena(environment, rng, opponent) if opponent else environment
            for start in range(0, episodes, self._copies):
                some_seeds = seeds[start : start + self._copies]
                with self._isolation.active(some_seeds[0]):
                    steps = play_on(environment, some_seeds)
                    if opponent:
                        steps = warning_of_cut_games(steps, environment, self._warn)
                    for name, ended in self._all_episodes(steps):
                        played[name].append(ended._replace(rows=start + ended.rows))
                progress.episodes += len(some_seeds)
                if progress.steps > self._budget and progress.episodes >= FEWEST_ON_A_BUDGET:
                    episodes = progress.episodes
                    break
            results = environment.results if opponent else ()
        joined = {name: concatenate(parts) for name, parts in played.items()}
        deterministic = all(policy.deterministic for policy in policies)
        score = evaluation_of(joined, episodes, self._warn, deterministic, limits)
        return with_results(score, results)

    def _policy_for(self, given: Given, name: str) -> Policy | FixedPlayer:
        behaviors = self._environment.behaviors
        if not isinstance(given, Policy | Mapping):
            return given
        if isinstance(given, Policy):
            if behaviors[name][:2] == next(iter(behaviors.values()))[:2]:
                return given
        # A game may not have shown all its behaviours yet.
        elif name in given and (self._environment.runs_freely or given.keys() == behaviors.keys()):
            return given[name]
        raise lacking_policies(self._env_name, behaviors)

    def _play_teams(
        self,
        new_arena: Callable[..., TeamArena],
        play_on: Callable[[Environment], Steps],
        episodes: int,
        progress: "_Progress",
        played: Played,
    ) -> list[Result]:
        """In a game that never pauses, one team plays all its episodes and then the next."""
        results, done = [], list[int]()
        team: int | None = None
        while team is not None or not done:
            arena = new_arena(first_team=team)
            first = self._first_episodes(play_on(arena), set(), -(-episodes // 2), progress)
            check_has_rivals({f"team {number}": names for number, names in arena.teams.items()})
            for name, ended in first.items():
                played[name].append(ended._replace(rows=len(done) * 2**32 + ended.rows))
            results += arena.results
            done += [number for number in arena.teams if arena.learns("", number)]
            team = min(arena.teams.keys() - done, default=None)
        return results

    def _all_episodes(self, steps: Iterable[Mapping[str, Step]]) -> Iterator[tuple[str, Episodes]]:
        """Play to the end. Each episode's `rows` is the copy that it was played in."""
        outcomes: dict[str, list[Outcomes]] = defaultdict(list)
        copies, patience = self._environment.copies, self._patience
        usual, most, in_time = patience.usual_steps, patience.most_steps, {}
        for count, latest in enumerate(steps):
            self._on_step()
            for name, step in latest.items():
                if step.outcomes is not None:
                    outcomes[name].append(step.outcomes._replace(next_observation=()))
                for agent, _, reward in step.unplayed:
                    yield name, unplayed_episodes(agent % copies, [reward])
            if count == usual:
                in_time = {
                    name: sum(len(own.agents) for own in parts) for name, parts in outcomes.items()
                }
            if count == most and any(step.requests for step in latest.values()):
                self._give_up(usual, "max_episode_steps")
                break
        else:
            patience.note_lengths([count])
        for name, parts in outcomes.items():
            joined = concatenate(parts)
            # An episode that was cut off counts as far as any other would have got.
            endless = joined.agents[last := last_rows(joined.agents)][~joined.ended[last]]
            is_late = np.arange(len(joined.agents)) >= in_time.get(name, len(joined.agents))
            rows = np.flatnonzero(~(is_late & np.isin(joined.agents, endless)))
            # By agent, so that the order is that of the seeds, however many copies there are.
            ordered = take(joined, rows[np.argsort(joined.agents[rows], kind="stable")])
            ended = _episodes_in(ordered)
            yield name, ended._replace(rows=ordered.agents[ended.rows] % copies)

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
            is_waiting = any(playing.values())
            limit = self._patience.most_steps if is_waiting else self._patience.usual_steps
            if number - last_end >= limit:
                if absent:
                    self._warn(
                        f"{', '.join(absent)} did not appear during evaluation, and has no score."
                    )
                if is_waiting:
                    self._give_up(limit, "the agents' Max Step")
                break
            for name, (_, requests, *_) in latest.items():
                if requests is not None:
                    newcomers = [
                        agent for agent in requests.agents.tolist() if agent not in playing[name]
                    ]
                    playing[name].update(counted := newcomers[: count - started[name]])
                    started[name] += len(counted)
        return {name: _episodes_in(concatenate(parts)) for name, parts in outcomes.items()}

    def _give_up(self, limit: int, way_out: str) -> None:
        self._patience.note_endless()
        self._warn(
            f"An evaluation episode would not end, and was cut off at {limit:,} steps, so its "
            f"return is not whole. If episodes need a time limit, set one with {way_out}.",
            "cut",
        )


class _Progress:
    """Says every few seconds how far an evaluation has come, so a quick one says nothing."""

    def __init__(self, say: Callable[[str], None], total: int) -> None:
        self._say, self._total = say, total
        self.episodes = self.steps = 0
        self._due = time.perf_counter() + _SECONDS_BETWEEN_NOTES

    def of(self, steps: Iterable[Mapping[str, Step]]) -> Iterator[Mapping[str, Step]]:
        for latest in steps:
            self.steps += sum(
                len(step.outcomes.agents) for step in latest.values() if step.outcomes
            )
            if (now := time.perf_counter()) >= self._due:
                self._due = now + _SECONDS_BETWEEN_NOTES
                done = f"{self.episodes} of {self._total} episodes"
                self._say(f"Evaluating: {done} are done, at step {self.steps:,}.")
            yield latest


def _episodes_in(outcomes: Outcomes) -> Episodes:
    if not np.isfinite(outcomes.reward).all():
        raise during_evaluation("NaN or infinity in its reward")
    ended, info, last = outcomes.ended, outcomes.info.copy(), last_rows(outcomes.agents)
    info[last[~ended[last]]], ended[last] = {CUT: 1.0}, True
    episodes = EpisodeTracker().add(outcomes.agents, outcomes.reward, ended, info)
    if not outcomes.extras:
        return episodes
    return Meter().measured(episodes, outcomes.agents, ended, outcomes.extras)
