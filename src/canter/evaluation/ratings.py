"""Plays a run's levels and kept policies against each other, and gives each an Elo rating."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from canter.config.declaration import NOT_NEGATIVE, Range
from canter.config.seeds import Purpose
from canter.config.values import read_as
from canter.envs.contract import Behavior
from canter.envs.opening import open_copies, traits_of
from canter.envs.opponents.players import FixedPlayer, Mover, RandomMover
from canter.envs.source import Source
from canter.envs.user_code.isolation import Isolation
from canter.errors import CanterError
from canter.evaluation.api import reading_against
from canter.evaluation.evaluator import Evaluator
from canter.evaluation.players import player_of
from canter.evaluation.searching import SearchPlayer, by_agent
from canter.policy.policy import Policy
from canter.policy.spaces import Leaves
from canter.search.api import LEVELS, Search
from canter.search.study import HiddenInformationError
from canter.system.console import Console

MEAN_RATING = 1200.0
_ELO = 400 / math.log(10)  # Points for each unit of log-odds.
_GAMES = Range("from 2 to 10,000", lambda value: 2 <= value <= 10_000)
_RESAMPLES = 400


class Rating(NamedTuple):
    player: str
    rating: float
    low: float  # Of its 95% interval.
    high: float
    score: float  # Its share of the points in all its games. A draw is half a point.


def ratings_of(
    names: Sequence[str], scores: Mapping[tuple[int, int], Sequence[float]]
) -> list[Rating]:
    """`scores[i, j]` has player i's points in each game against player j.

    Each pair also gets a win and a loss worth half a game each, so that a player who won every
    game has a finite rating, and an interval. The intervals are by the Bayesian bootstrap.
    """
    rng, count = np.random.default_rng(0), len(names)
    points = np.zeros((1 + _RESAMPLES, count, count))
    for (first, second), own in scores.items():
        results, weights = np.array([*own, 0, 1]), np.array([1.0] * len(own) + [0.5, 0.5])
        shares = np.vstack([weights / weights.sum(), rng.dirichlet(weights, _RESAMPLES)]) @ results
        points[:, first, second] = weights.sum() * shares
        points[:, second, first] = weights.sum() * (1 - shares)
    found = MEAN_RATING + _ELO * _strengths(points)
    low, high = np.percentile(found[1:], (2.5, 97.5), axis=0)

    def share(player: int) -> float:
        won = [
            own if player == pair[0] else 1 - own
            for pair in scores
            if player in pair
            for own in scores[pair]
        ]
        return float(np.mean(won))

    figures = zip(names, found[0].tolist(), low.tolist(), high.tolist(), strict=True)
    return [Rating(*own, share(player)) for player, own in enumerate(figures)]


def _strengths(points: np.ndarray) -> np.ndarray:
    """The Bradley-Terry model's log-strengths, by Zermelo's iteration as Newman (2023) has it."""
    strengths, lost = np.ones(points.shape[:-1]), points.swapaxes(-1, -2)
    for _ in range(200):
        sums = strengths[..., None] + strengths[..., None, :]
        wanted = (points * strengths[..., None, :] / sums).sum(-1) / (lost / sums).sum(-1)
        strengths = np.sqrt(strengths * wanted)  # All move at once, so a whole step would swing.
    return np.log(strengths) - np.log(strengths).mean(axis=-1, keepdims=True)


def rate(
    source: Source,
    best: Mapping[str, Policy],
    kept: Mapping[int, Mapping[str, Policy]],
    search: Any,
    games: Any,
    seed: Any,
    console: Console,
) -> list[Rating]:
    """`kept` has earlier policies by their steps. The levels are those of the `best`."""
    games, seed = read_as("games", int, games, _GAMES), read_as("seed", int, seed, NOT_NEGATIVE)
    reading, made = reading_against(source, list(best.values())), source.make()
    with Isolation().active(), closing(open_copies(source, made, (), console, reading)) as opened:
        if not (traits := traits_of(source, made)).names_agents:
            raise CanterError(f"Ratings need a game with rivals, which {source.name} is not.")
        players: dict[str, FixedPlayer] = {
            f"step {steps:,}": player_of(own, None) for steps, own in kept.items()
        }
        players["best policy"] = player_of(best, None)
        try:
            players |= _levels(by_agent(best, opened), made, traits.takes_turns, search, seed)
        except HiddenInformationError as error:
            if not kept:
                raise CanterError(
                    f"{error} To rate policies, train with --keep-policies."
                ) from None
            console.warn(f"No levels are rated. {error}")
        opened.reset([0], once=True)
        teams = len(opened.roster.teams)  # type: ignore[attr-defined]
        evaluator = Evaluator(
            opened, lambda text: warnings.warn(text, stacklevel=1), env_name=source.name
        )
        names, scores = list(players), {}
        pairs = list(combinations(range(len(names)), 2))
        for number, (first, second) in enumerate(pairs):
            console.say(f"Pair {number + 1} of {len(pairs)}: {names[first]} and {names[second]}.")
            sides = [_Varied(players[names[own]]) for own in (first, second)]
            rounds = teams * math.ceil(games / 2 / teams)  # Each side takes every seat in turn.
            scores[first, second] = points = list[float]()
            for side in (0, 1):
                start, purpose = (2 * number + side) * rounds, Purpose.USER_EVALUATION
                own, theirs = sides[side], sides[1 - side]
                played = evaluator.score(own, rounds, purpose, seed, theirs, first=start)
                points += [abs(side - result.score) for result in played._results]
    return ratings_of(names, scores)


def _levels(
    policies: Any, game: Any, takes_turns: bool, simulations: Any, seed: int
) -> dict[str, FixedPlayer]:
    if not takes_turns:
        raise HiddenInformationError("its players move at once.")
    searches = [Search(policies, simulations, level=own, seed=seed + own) for own in LEVELS]
    game.reset(seed=0)
    searches[0].act(game)  # Any refusal shows before the first game.
    return {
        f"level {level}": SearchPlayer(own, game)
        for level, own in zip(LEVELS, searches, strict=True)
    }


@dataclass(frozen=True)
class _Varied:
    """Two players who never sample would repeat one game, and the interval would be a fiction. So
    each makes its first move at random."""

    player: FixedPlayer

    def mover(self, name: str, behavior: Behavior, rng: np.random.Generator) -> Mover:
        return _VariedMover(self.player.mover(name, behavior, rng), RandomMover(behavior, rng))


class _VariedMover(Mover):
    def __init__(self, usual: Mover, first: Mover) -> None:
        self._usual, self._first, self._started = usual, first, set[int]()

    def act(self, agents: np.ndarray, observation: Leaves) -> Leaves:
        mover = self._usual if self._started.issuperset(agents.tolist()) else self._first
        self._started.update(agents.tolist())
        return mover.act(agents, observation)

    def end_episodes(self, agents: Iterable[int]) -> None:
        self._started.difference_update(agents := list(agents))
        self._usual.end_episodes(agents)
