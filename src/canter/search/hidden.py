"""Looks for anything that a search would know and a player would not.

The proof is always a pair of positions that look the same to a player, and go on differently.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, cycle, islice, zip_longest
from typing import Any

import numpy as np

from canter.errors import CanterError
from canter.search.parts import Path, are_equal, part_at, parts, replace_at
from canter.search.playouts import Visit, any_move, play_alike
from canter.search.sandbox import Position, Sandbox

_MOST_PAIRS, _MOST_MOVES = 30, 600  # For each way to find pairs.
_MOST_FORKS, _MOST_THROWS, _MOST_SWAPS = 100, 8, 200
_SAMPLES = 40  # Of one deal, or of one throw of the dice.
_IF_MISTAKEN = "If every player does see everything, give the game perfect_information = True."

Pairs = Iterator[tuple[Position, Position]]


class HiddenInformationError(CanterError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"A search would cheat in this game: {cause} The policy can play it alone."
        )


def check_nothing_hidden(
    sandbox: Sandbox, games: Sequence[Sequence[Visit]], is_declared: bool
) -> None:
    """A game that `is_declared` to hide nothing may still hold its future luck."""
    visits = list(chain(*games))
    pairs = max(2, min(_MOST_PAIRS, _MOST_MOVES * len(games) // max(len(visits), 1) // 2))

    def differ(found: Pairs) -> bool:
        numbered = enumerate(islice(found, pairs))
        return not all(play_alike(sandbox, *pair, seed) for seed, pair in numbered)

    if differ(_met_twice(visits, lambda own: (own.recall, own.moves))):
        raise HiddenInformationError(
            "after the same moves, two positions that look the same go on differently. It has "
            "hidden cards, a shuffled deck, or a random key in its state. Draw any chance only "
            "when it happens, from self.np_random or the key that step is given."
        )
    if is_declared:
        return
    if differ(_met_twice(visits, lambda own: own.recall)) or differ(_forks(sandbox, visits)):
        raise HiddenInformationError(
            f"a player cannot see a move or a draw that matters. {_IF_MISTAKEN}"
        )
    # What is left is the deal, and some later moves that met chance. Each is drawn many times.
    throws = list({len(own.moves): own for own in visits if not own.is_certain}.values())
    events: list[Callable[[int], Position]] = [sandbox.deal]
    events += [partial(_thrown, sandbox, own) for own in throws[:: 1 + len(throws) // _MOST_THROWS]]
    for event in events:
        outcomes = [own for own in map(event, range(_SAMPLES)) if not own.is_over]
        if len({own.view for own in outcomes}) <= _SAMPLES / 2:
            if differ(_alike_among(outcomes)):
                raise HiddenInformationError(
                    f"a player cannot see a draw that matters. {_IF_MISTAKEN}"
                )
            continue
        for seed, (path, pair) in enumerate(islice(_swaps(sandbox, outcomes), pairs)):
            is_harmless = True
            with suppress(Exception):  # The swap may have made a position that cannot occur.
                is_harmless = play_alike(sandbox, *pair, seed)
            if not is_harmless:
                name = ".".join(key for key in path if isinstance(key, str))
                raise HiddenInformationError(
                    f"its {name} is random, and does not show in the observation. {_IF_MISTAKEN}"
                )


def _thrown(sandbox: Sandbox, visit: Visit, seed: int) -> Position:
    sandbox.luck.seed(seed)
    return sandbox.play(sandbox.copy(visit.position), visit.move).position


def _alike_among(outcomes: Iterable[Position]) -> Pairs:
    firsts: dict[Any, Position] = {}
    for own in outcomes:
        with suppress(RecursionError):  # A part may refer back to its game.
            if are_equal(firsts.setdefault(own.view, own).env, own.env):
                continue
        yield firsts[own.view], own


def _met_twice(visits: Iterable[Visit], key: Callable[[Visit], Any]) -> Pairs:
    firsts, kinds = dict[Any, Visit](), defaultdict(list)
    for visit in visits:
        if (first := firsts.setdefault(key(visit), visit)) is not visit:
            # Most pairs are the same opening twice, and must not crowd out the others.
            kind = first.moves == visit.moves, visit.has_met_chance
            kinds[kind].append((first.position, visit.position))
    return filter(None, chain(*zip_longest(*kinds.values())))


def _forks(sandbox: Sandbox, visits: Sequence[Visit]) -> Pairs:
    """Two moves from one position, or one move with two outcomes, that the next players cannot tell
    apart. This finds a secret however deep in the game it lies."""
    rng = np.random.default_rng(0)
    for index in rng.permutation(len(visits))[:_MOST_FORKS]:
        start, move = (visit := visits[index]).position, visit.move
        other = move if not visit.is_certain and rng.random() < 0.5 else any_move(start, rng)
        if visit.is_certain and other == move:
            continue
        pair = [sandbox.play(sandbox.copy(start), own).position for own in (move, other)]
        for seed in range(len(sandbox.agents)):
            one, two = pair
            if one.is_over or two.player != one.player:
                break
            if one.view == two.view and (other == move or one.player != start.player):
                yield one, two
                break
            if not two.mask[reply := any_move(one, rng)]:
                break
            for side in range(2):
                sandbox.luck.seed(int(index) + seed)
                pair[side] = sandbox.play(pair[side], reply).position


def _swaps(
    sandbox: Sandbox, outcomes: Sequence[Position]
) -> Iterator[tuple[Path, tuple[Position, Position]]]:
    """Where chance has many outcomes, no two of them look the same. So this makes pairs that do, by
    moving one number from one outcome into another."""
    first, seen = outcomes[0], [own for *_, own in _columns(own.observation for own in outcomes)]
    basis = np.column_stack([np.ones(len(outcomes)), *seen])
    can_explain = np.linalg.matrix_rank(basis) < len(outcomes) - 5
    columns = list(_columns(own.env for own in outcomes))
    rng = np.random.default_rng(0)
    for at in islice(cycle(rng.permutation(len(columns))), _MOST_SWAPS):
        path, index, values = columns[at]
        # A total of what is seen is no secret, and once swapped would disagree with its terms.
        if can_explain and _is_linear_in(basis, values):
            continue
        donor = outcomes[rng.choice(np.flatnonzero(values != values[0]))]
        with suppress(Exception):
            env = sandbox.copy(first).env
            replace_at(env, path, partial(_mixed, part_at(donor.env, path), index))
            if (mixed := sandbox.look(env)).view == first.view:
                yield path, (first, mixed)


def _is_linear_in(basis: np.ndarray, values: np.ndarray) -> bool:
    """Whether the values [N] are a weighted sum of the basis's columns [N, K]."""
    if not np.isfinite(values).all():
        return False
    return bool(np.std(values - basis @ np.linalg.lstsq(basis, values)[0]) < 1e-5 * values.std())


def _mixed(theirs: Any, index: int | None, own: Any) -> Any:
    if index is None:
        return theirs
    (own := np.array(own)).flat[index] = np.asarray(theirs).flat[index]
    return own


def _columns(things: Iterable[Any]) -> Iterator[tuple[Path, int | None, np.ndarray]]:
    """Each value that all the things hold in one place, and that is not always the same. The index
    is its place in an array."""
    found, things, arrays = defaultdict[Path, list](list), list(things), set()
    for path, value in chain(*map(parts, things)):
        if isinstance(value, str | set | frozenset):
            found[path].append([hash(frozenset(value) if type(value) is set else value)])
        elif isinstance(value, int | float | np.number):
            found[path].append([hash(value) if isinstance(value, int) else value])
        elif hasattr(type(value), "__array__"):
            with suppress(TypeError, ValueError):
                found[path].append(np.asarray(value, float).reshape(-1))
                arrays.add(path)
    for path, rows in found.items():
        if len(rows) == len(things) and len(set(map(len, rows))) == 1:
            table = np.array(rows, float)
            # Subtracting would warn at each infinite number, such as a space's bounds.
            for index in np.flatnonzero(table.max(axis=0) > table.min(axis=0)).tolist():
                yield path, index if path in arrays else None, table[:, index]
