"""Keeps the opponents of a run, and its record against them: past policies, ratings and results."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from math import inf, nan
from typing import NamedTuple

from canter.config.settings import RunSettings
from canter.envs.opponents.arena import SET_POOLS, TAKE_REPORT, Pool, Result, Turn
from canter.envs.opponents.players import PolicyPlayer
from canter.evaluation.players import player_of
from canter.evaluation.scoring import RATES, shares_of
from canter.planning.plan import turn_steps
from canter.policy.arrays import Parameters
from canter.runs.tensor_files import Snapshot
from canter.system.guard import Guard
from canter.training.recording.hook import Hook
from canter.training.recording.recorder import Recorder, next_multiple
from canter.training.trainers.base import Learned, Trainer

RECENT_GAMES = 200


class Rules(NamedTuple):
    """Of one behaviour's self-play. The last two are for Unity, which has no separate games."""

    pool_size: int
    pool_every: int
    latest_share: float
    first_rating: float = 1200.0
    swap_steps: float = inf
    turn_steps: float = inf


def rules_of(run: RunSettings) -> Rules | None:
    if not (run.has_pool and run.pool_every):
        return None
    turn = turn_steps(run)
    return Rules(
        run.pool_size, run.pool_every, run.latest_share, swap_steps=turn / 100, turn_steps=turn
    )


@dataclass
class Past:
    weights: Parameters
    rating: float


class LeagueEntry:
    """One behaviour's part of the league. It has no `rules` against a fixed opponent."""

    def __init__(self, rules: Rules | None, saved: Snapshot) -> None:
        self.rules = rules
        self.rating: float = saved.get("rating", rules.first_rating if rules else nan)
        self.margins = deque[float](saved.get("margins", ()), RECENT_GAMES)
        self.pool = {int(key): Past(**own) for key, own in saved.get("pool", {}).items()}
        self.has_met_itself: bool = saved.get("has_met_itself", False)
        self.has_finished = False

    def add_to_pool(self, weights: Parameters) -> None:
        assert self.rules
        self.pool[max(self.pool, default=0) + 1] = Past(weights, self.rating)
        self.pool = dict(sorted(self.pool.items())[-self.rules.pool_size :])

    def snapshot(self) -> Snapshot:
        return {
            "rating": self.rating,
            "margins": list(self.margins),
            "pool": {str(key): dict(vars(past)) for key, past in self.pool.items()},
            "has_met_itself": self.has_met_itself,
        }


def rating_change(rating: float, other: float, score: float) -> float:
    """Elo's S - E, with ML-Agents' K of 1."""
    return score - 1 / (1 + 10 ** ((other - rating) / 400))


class League:
    """It is shared by all behaviours, even if each has its own recorder."""

    def __init__(self, trainer: Trainer, guard: Guard, runs_freely: bool) -> None:
        self._trainer, self._guard, self._runs_freely = trainer, guard, runs_freely
        self.standings: dict[str, LeagueEntry] = {}
        self.turn = Turn()

    def enter(
        self, name: str, rules: Rules | None, saved: Snapshot, has_finished: bool = False
    ) -> None:
        """`saved` is from `LeagueHook.snapshot`, or is empty."""
        standing = self.standings[name] = LeagueEntry(
            rules, saved.get("standings", {}).get(name, {})
        )
        standing.has_finished = has_finished
        if rules and not standing.pool:
            standing.add_to_pool(self._trainer.policy(name)._weights)
        turn = Turn(*saved.get("turn", ()))
        # Behaviours write their checkpoints at different times.
        is_later = turn[:2] > self.turn[:2]
        self.turn = turn if is_later else self.turn
        self.send_pools(turn if is_later else None)

    def send_pools(self, turn: Turn | None = None) -> None:
        pools = {
            name: self._pool(name, own.rules) for name, own in self.standings.items() if own.rules
        }
        if self._runs_freely or len(self.standings) == len(self._trainer.behaviors):
            with self._guard.environment(timed=False):
                self._trainer.call(SET_POOLS, pools, turn)

    def take_results(self) -> None:
        with self._guard.environment(timed=False):
            reports = self._trainer.call(TAKE_REPORT)
        for report in reports:
            self.turn = report.turn
            for result in report.results:
                self._book(result)

    def _pool(self, name: str, rules: Rules) -> Pool:
        standing, architecture = self.standings[name], self._trainer.algorithms[name].architecture
        members = {
            key: PolicyPlayer({name: (architecture, past.weights, False)})
            for key, past in standing.pool.items()
        }
        latest = partial(self._latest, name) if self._runs_freely else None
        turn_steps = 0 if standing.has_finished else rules.turn_steps
        return Pool(members, rules.latest_share, latest, rules.swap_steps, turn_steps)

    def _latest(self, name: str) -> PolicyPlayer:
        return player_of({name: self._trainer.policy(name)}, deterministic=False)

    def _book(self, result: Result) -> None:
        other, key = result.opponent
        for name in self.standings.keys() & result.behaviors:
            standing, theirs = self.standings[name], self.standings.get(other)
            rival = theirs if key is None or theirs is None else theirs.pool.get(key)
            if rival is standing:  # A game against its current self says nothing.
                continue
            standing.margins.append(result.margin)
            if standing.rules and rival:
                change = rating_change(standing.rating, rival.rating, result.score)
                standing.rating += change
                rival.rating -= change
                standing.has_met_itself |= other == name


class LeagueHook(Hook):
    """Joins the league to one recorder, whose steps say when a policy joins the pool."""

    def __init__(self, league: League, recorder: Recorder, saved: Snapshot) -> None:
        self._league, self._recorder = league, recorder
        self._steps = recorder.position.steps
        self._absent = saved.get("standings", {})  # A behaviour may be slow to appear again.

    def before_recording(self) -> None:
        self._league.take_results()

    def after_advance(self, learned: Mapping[str, Learned]) -> None:
        league, recorder, has_changed = self._league, self._recorder, False
        before, self._steps = self._steps, recorder.position.steps
        for name in recorder.scores:
            standing = league.standings[name]
            if standing.rules and self._steps >= next_multiple(before, standing.rules.pool_every):
                standing.add_to_pool(recorder.trainer.policy(name)._weights)
                has_changed = True
            standing.has_finished = recorder.has_ended
        if has_changed or recorder.has_ended:
            league.send_pools()

    def metrics(self, name: str) -> dict[str, float]:
        standing = self._league.standings[name]
        rating = {"rating": standing.rating} if standing.rules else {}
        return rating | dict.fromkeys(RATES, nan) | shares_of(standing.margins)

    def snapshot(self) -> Snapshot:
        own = {name: self._league.standings[name].snapshot() for name in self._recorder.scores}
        return {"league": {"standings": self._absent | own, "turn": list(self._league.turn)}}
