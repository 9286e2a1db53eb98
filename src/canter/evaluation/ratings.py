"""Plays a run's levels and kept policies against each other, and gives each an Elo rating."""

import math
import time
import warnings
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from datetime import timedelta
from itertools import combinations
from typing import Any

import numpy as np

from canter.config.declaration import NOT_NEGATIVE, Range
from canter.config.seeds import Purpose
from canter.config.values import read_as
from canter.envs.contract import Behavior
from canter.envs.opening import open_copies, traits_of
from canter.envs.opponents.players import FixedPlayer, Mover, RandomMover
from canter.envs.opponents.survey import Survey
from canter.envs.source import Source
from canter.envs.user_code.isolation import Isolation
from canter.errors import CanterError
from canter.evaluation.api import reading_against
from canter.evaluation.elo import Rating, ratings_of
from canter.evaluation.evaluator import Evaluator
from canter.evaluation.players import player_of
from canter.evaluation.searching import SearchPlayer, by_agent
from canter.policy.policy import Policy
from canter.policy.spaces import Leaves
from canter.search.api import LEVELS, SIMULATIONS, Search
from canter.search.hidden import HiddenInformationError
from canter.system.console import Console

_GAMES = Range("from 2 to 10,000", lambda value: 2 <= value <= 10_000)
_FEWEST_TURNS = 6  # In a shorter game, a random first move would hide how well a player plays.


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
    search = read_as("search", int | None, search, SIMULATIONS)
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
        except CanterError as error:
            if not kept:
                raise CanterError(
                    f"{error} To rate policies, train with --keep-policies."
                ) from None
            console.warn(f"No levels are rated. {error}")
        is_long = Survey(opened, traits.takes_turns).turns() >= _FEWEST_TURNS
        teams = len(opened.roster.teams)  # type: ignore[attr-defined]
        evaluator = Evaluator(
            opened, lambda text: warnings.warn(text, stacklevel=1), env_name=source.name
        )
        names, scores, started = list(players), {}, time.perf_counter()
        pairs = list(combinations(range(len(names)), 2))
        for number, (first, second) in enumerate(pairs):
            spent = timedelta(seconds=round(time.perf_counter() - started))
            console.say(
                f"{spent}  Pair {number + 1} of {len(pairs)}: {names[first]} and {names[second]}"
            )
            sides = [players[names[own]] for own in (first, second)]
            sides = [_Varied(own) if is_long else own for own in sides]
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
