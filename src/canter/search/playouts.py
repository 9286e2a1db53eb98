"""Random games in a sandbox, from which the search learns about a game."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from canter.search.sandbox import Position, Sandbox

_MOST_GAMES, _MOST_MOVES, _LONGEST_GAME = 200, 1_000, 400


class Visit(NamedTuple):
    position: Position
    moves: tuple[int, ...]  # All that came before it.
    recall: int  # A hash of all that the mover has seen and done.
    has_met_chance: bool
    move: int  # The one that was made here. The rest is what came of it.
    rewards: np.ndarray
    is_certain: bool
    is_last: bool


def any_move(position: Position, rng: np.random.Generator) -> int:
    legal = np.flatnonzero(position.mask)
    return int(legal[rng.integers(len(legal))])


def played(
    sandbox: Sandbox, position: Position, seed: int, recopies: bool = False
) -> Iterator[Any]:
    """What each move of a random game leads to. One seed gives the same moves and the same luck."""
    rng, position = np.random.default_rng(seed), sandbox.copy(position)
    sandbox.luck.seed(seed)
    for _ in range(_LONGEST_GAME):
        position = sandbox.copy(position) if recopies else position
        rewards, position, _ = sandbox.play(position, any_move(position, rng))
        yield rewards.tobytes(), position.view
        if position.is_over:
            return


def play_alike(sandbox: Sandbox, one: Position, other: Position, seed: int) -> bool:
    return list(played(sandbox, one, seed)) == list(played(sandbox, other, seed))


def survey(sandbox: Sandbox) -> list[list[Visit]]:
    """Every position of some new games."""
    games, rng = list[list[Visit]](), np.random.default_rng(0)
    while len(games) < _MOST_GAMES and sum(map(len, games)) < _MOST_MOVES:
        position, moves, has_met_chance = sandbox.deal(len(games)), tuple[int, ...](), False
        recalls = defaultdict[int, int](int)
        games.append(visits := [])
        while not position.is_over and len(moves) < _LONGEST_GAME:
            move, recall = any_move(position, rng), hash((recalls[position.player], position.view))
            rewards, after, is_certain = sandbox.play(sandbox.copy(position), move)
            made = move, rewards, is_certain, after.is_over
            visits.append(Visit(position, moves, recall, has_met_chance, *made))
            recalls[position.player] = hash((recall, move))
            has_met_chance = has_met_chance or not is_certain
            position, moves = after, (*moves, move)
    return games
