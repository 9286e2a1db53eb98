"""Plays copies of a game at random, to find whether it may be searched, and how it pays."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

import numpy as np

from canter.errors import CanterError
from canter.search.copying import WAY_OUT
from canter.search.parts import digest, parts
from canter.search.sandbox import Position, Sandbox

_MOST_GAMES, _MOST_MOVES, _LONGEST_GAME = 200, 1_200, 400
_MOST_PAIRS = 40  # Of positions that look alike, which are played on side by side.
_SAMPLES = 40  # Of one deal, or of one throw of the dice.
_IF_MISTAKEN = "If every player does see everything, give the game perfect_information = True."


class Rules(NamedTuple):
    """What random play has shown. Returns count from a position to the end of its game."""

    lowest: float
    highest: float
    # Whether it pays only a win, a draw or a loss, at its end. No move can then beat a win.
    has_plain_results: bool
    # [movers, players]: each one's return is about intercept + slope × the mover's.
    intercepts: np.ndarray
    slopes: np.ndarray
    merges: bool  # Whether a position plays the same, whichever moves have led to it.


class _Visit(NamedTuple):
    position: Position
    game: int
    moves: tuple[int, ...]  # All that came before it.
    recall: int  # A hash of all that the mover has seen and done.
    has_met_chance: bool


class HiddenInformationError(CanterError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"A search would cheat in this game: {cause} The policy can play it alone."
        )


def check_copy(sandbox: Sandbox, real: Any) -> None:
    """Raise unless the sandbox starts where the real game stands."""
    mark, copied = sandbox.luck.mark(), standing(sandbox.start.env)
    if sandbox.luck.mark() != mark:
        raise HiddenInformationError(
            "its observations are random, and do not show the true position."
        )
    if copied != standing(real):
        raise CanterError(f"A copy of the game does not show the same position. {WAY_OUT}")


def standing(env: Any) -> Any:
    """All that PettingZoo's interface shows of a position."""
    agent, tables = env.agent_selection, (env.terminations, env.truncations)
    numbers = digest([*tables, env._cumulative_rewards])
    return agent, list(env.agents), digest(env.observe(agent)), numbers


def check_independent(sandbox: Sandbox, original: Any) -> None:
    """Raise if playing in the sandbox moves the game that it was copied from."""
    before = standing(original)
    for _ in _played(sandbox, sandbox.copy(sandbox.start), 0):
        if standing(original) != before:
            raise SharedStateError


class SharedStateError(CanterError):
    def __init__(self) -> None:
        super().__init__(
            "Playing a copy of the game also moves its original, so they share a part of the "
            "position. Keep all of it in the game's own attributes, and have any clone() copy "
            "each list, dict and array that a move changes."
        )


def study(sandbox: Sandbox, perfect_information: bool | None) -> Rules:
    _check_repeatable(sandbox, sandbox.start)
    visits, returns, pays_on_the_way = _survey(sandbox)
    for visit in visits[:1]:  # The game's end may be too near to show what a copy loses.
        _check_repeatable(sandbox, visit.position)
    if not perfect_information:
        _check_nothing_hidden(sandbox, visits)
    merges = _play_alike(sandbox, visits, lambda own: (len(own.moves), own.position.view))
    values = np.unique(np.round([own for _, row in returns for own in row], 6))
    lowest, highest = (values[0], values[-1]) if len(values) > 1 else (-1.0, 1.0)
    is_plain = 2 <= len(values) <= 3 and not pays_on_the_way
    return Rules(lowest, highest, is_plain, *_relations(returns, len(sandbox.agents)), merges)


def _played(sandbox: Sandbox, position: Position, seed: int, copies: bool = False) -> Iterator[Any]:
    """What each move of a random game leads to. One seed gives the same moves and the same luck."""
    rng = np.random.default_rng(seed)
    sandbox.luck.seed(seed)
    for _ in range(_LONGEST_GAME):
        position = sandbox.copy(position) if copies else position
        rewards, position, _ = sandbox.play(position, _any_move(position, rng))
        yield rewards.tobytes(), position.view
        if position.is_over:
            return


def _any_move(position: Position, rng: np.random.Generator) -> int:
    legal = np.flatnonzero(position.mask)
    return int(legal[rng.integers(len(legal))])


def _check_repeatable(sandbox: Sandbox, position: Position) -> None:
    for seed in range(2):
        first, second = (list(_played(sandbox, sandbox.copy(position), seed)) for _ in range(2))
        if first != second:
            raise CanterError(
                "Two copies of the game play differently, though they have the same moves and the "
                "same luck. Draw all chance from a generator in an attribute, such as "
                "self.np_random, and keep the whole position in the game's attributes."
            )
        if first != list(_played(sandbox, position, seed, copies=True)):
            raise CanterError(f"A copy of the game does not play as its original does. {WAY_OUT}")


def _survey(sandbox: Sandbox) -> tuple[list[_Visit], list[tuple[int, np.ndarray]], bool]:
    """Every position of some random games. Then the mover and all players' returns, for those in
    games that ended, and whether anything was paid before an end."""
    visits, returns, pays_on_the_way = list[_Visit](), [], False
    rng = np.random.default_rng(0)
    for game in range(_MOST_GAMES):
        position, moves, has_met_chance = sandbox.deal(game), tuple[int, ...](), False
        recalls, paid = defaultdict[int, int](int), []
        while not position.is_over and len(moves) < _LONGEST_GAME:
            player, move = position.player, _any_move(position, rng)
            recall = hash((recalls[player], position.view))
            visits.append(_Visit(position, game, moves, recall, has_met_chance))
            rewards, position, is_certain = sandbox.play(sandbox.copy(position), move)
            recalls[player], moves = hash((recall, move)), (*moves, move)
            has_met_chance |= not is_certain
            pays_on_the_way |= bool(rewards.any()) and not position.is_over
            paid.append((player, rewards))
        total = 0.0
        for player, rewards in reversed(paid if position.is_over else []):
            returns.append((player, total := total + rewards))
        if len(visits) >= _MOST_MOVES:
            break
    return visits, returns, pays_on_the_way


def _relations(returns: list[tuple[Any, Any]], players: int) -> tuple[np.ndarray, np.ndarray]:
    """A policy values only the mover's position. Where random play says nothing of the others',
    what it wins is taken to be their loss."""
    intercepts, slopes = np.zeros((players, players)), np.eye(players)
    slopes -= (1 - slopes) / max(players - 1, 1)
    for mover in range(players):
        rows = np.array([row for player, row in returns if player == mover]).reshape(-1, players)
        if len(rows) and np.ptp(rows[:, mover]) > 0:
            slopes[mover], intercepts[mover] = np.polyfit(rows[:, mover], rows, 1)
    return intercepts, slopes


def _play_alike(sandbox: Sandbox, visits: list[_Visit], key: Callable[[_Visit], Any]) -> bool:
    """Whether positions with the same key have the same future, for the same moves and luck."""
    firsts, kinds = dict[Any, _Visit](), defaultdict(list)
    for visit in visits:
        if (first := firsts.setdefault(key(visit), visit)) is not visit:
            # Most pairs are the same opening twice, and must not crowd out the others.
            kinds[first.moves == visit.moves, visit.has_met_chance].append((first, visit))
    pairs, left = filter(None, chain(*zip_longest(*kinds.values()))), _MOST_MOVES
    for seed, pair in enumerate(islice(pairs, _MOST_PAIRS)):
        one, other = (list(_played(sandbox, sandbox.copy(own.position), seed)) for own in pair)
        if one != other or (left := left - 2 * len(one)) < 0:
            return one == other
    return True


def _check_nothing_hidden(sandbox: Sandbox, visits: list[_Visit]) -> None:
    if not _play_alike(sandbox, visits, lambda own: own.recall):
        raise HiddenInformationError(
            "two positions that look the same to a player go on differently, as with hidden cards "
            f"or a shuffled deck. {_IF_MISTAKEN}"
        )
    # Where chance has many outcomes, no two positions look the same.
    events: list[Callable[[int], Position]] = [sandbox.deal]
    if after := next((own for own in visits if own.has_met_chance), None):
        before = next(
            own for own in visits if (own.game, own.moves) == (after.game, after.moves[:-1])
        )
        events.append(lambda _: sandbox.play(sandbox.copy(before.position), after.moves[-1])[1])
    for event in events:
        outcomes = [own for own in map(event, range(_SAMPLES)) if not own.is_over]
        if len({own.view for own in outcomes}) > _SAMPLES / 2 and (name := _unseen(outcomes)):
            raise HiddenInformationError(
                f"its {name} is random, and does not show in the observation. {_IF_MISTAKEN}"
            )


def _unseen(outcomes: list[Position]) -> str | None:
    """The name of a part of the game that differs among them, and that no observed number follows,
    either as it is or as one flag for each value."""
    outcomes = [own for own in outcomes if own.player == outcomes[0].player]
    seen = _standardized(np.array([own for _, own in _columns(o.observation for o in outcomes)]))
    for path, values in _columns(own.env for own in outcomes):
        distinct, counts = np.unique(values, return_counts=True)
        forms = _standardized(np.array([values, values == distinct[counts.argmax()]]))
        matches = np.abs(forms[: 1 + (counts.max() > 1)] @ seen.T) if len(seen) else 0
        is_the_seed = values.max() < _SAMPLES and (np.diff(values) > 0).all()
        if np.max(matches) < 0.999 and not is_the_seed:
            return ".".join(key for key in path if isinstance(key, str))
    return None


def _columns(things: Any) -> Iterator[tuple[Any, np.ndarray]]:
    """Each number that all the things hold in one place, and that is not always the same."""
    found, count = defaultdict[Any, list](list), 0
    for count, thing in enumerate(things, 1):  # noqa: B007
        for path, value in parts(thing):
            if isinstance(value, str | set | frozenset):
                found[path].append([hash(frozenset(value) if type(value) is set else value)])
            elif isinstance(value, int | float) or hasattr(type(value), "__array__"):
                with suppress(TypeError, ValueError):
                    found[path].append(np.asarray(value, float).reshape(-1))
    for path, rows in found.items():
        if len(rows) == count and len(set(map(len, rows))) == 1:
            yield from ((path, own) for own in np.array(rows, float).T if np.ptp(own) > 0)


def _standardized(rows: np.ndarray) -> np.ndarray:
    """So that the product of two rows is their correlation."""
    centered = rows - rows.mean(axis=-1, keepdims=True) if len(rows) else rows
    return centered / np.linalg.norm(centered, axis=-1, keepdims=True)
