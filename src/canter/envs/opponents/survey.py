"""Plays a PettingZoo game at random, to find what its declarations do not say.

That is who its partners are, whether a rival can tell which seat it is in, and whether anything is
hidden from a player.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import combinations
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from canter.config.seeds import Purpose
from canter.envs.contract import Step
from canter.envs.opponents.appearances import Appearances
from canter.envs.opponents.players import RandomMover
from canter.errors import CanterError
from canter.policy.architecture import Teams
from canter.policy.arrays import take
from canter.policy.batching import stack
from canter.policy.masks import MASK_KEY
from canter.policy.spaces import Leaves, Space, walk

_MOST_GAMES, _MOST_STEPS = 300, 6_000
_FEWEST_GAMES, _FEWEST_CHANGES = 10, 5  # That can show partners.
_MOST_PAIRS = 20
_VIEWS = 100  # Steps at which rivals' observations are compared.
_CLEAR = 5.0  # Standard errors. Many differences are tried, and none may pass by luck.


class Move(NamedTuple):
    agent: Any
    seen: int  # This and the next two are hashes.
    action: int
    others: int  # What the other agents did in the same step.
    earned: float  # The agent's return so far.


class Game(NamedTuple):
    moves: list[Move]
    returns: dict[Any, float]
    is_whole: bool  # False if a limit cut it short.


class Survey:
    def __init__(
        self, environment: Any, takes_turns: bool, on_step: Callable[[], None] = lambda: None
    ) -> None:
        """`environment` is one copy. Every run plays the same games, and so finds the same."""
        self._environment, self._roster = environment, environment.roster
        self._takes_turns = takes_turns
        rng = Purpose.FIRST_LOOK.rng(0, 1)
        self._mover = cache(lambda name: RandomMover(environment.behaviors[name], rng))
        self._steps, self._on_step = 0, on_step
        # By pair of agents with one behaviour.
        self._is_view_shared: dict[frozenset[Any], bool] = {}
        self._appearances = Appearances()
        self._games: list[Game] = []
        for seed in Purpose.FIRST_LOOK.env_seeds(0, _MOST_GAMES):
            if self._steps < _MOST_STEPS:
                self._games.append(self._play(seed))
                self._appearances.end_game()

    def partners(self) -> Teams:
        """The teams, with those that always get the same return made one. Empty if none do."""
        members, games = self._roster.lineup.members, [own for own in self._games if own.is_whole]
        if len(games) < _FEWEST_GAMES:
            return ()
        returns = {
            team: np.array([fmean(game.returns.get(name, 0.0) for name in names) for game in games])
            for team, names in members.items()
        }
        varied = {team: own for team, own in returns.items() if _varies(own)}
        joined = {team: [team] for team in members}
        for first, second in combinations(varied, 2):
            if first in joined and second in joined and np.allclose(varied[first], varied[second]):
                joined[first] += joined.pop(second)
        if len(joined) == 1 < len(members):
            raise CanterError(
                f"{', '.join(members)} get the same return in every game, so they are partners, "
                "and there is nobody to play against. Leave out self_play and opponent, or name "
                "the rivals with --teams."
            )
        _refuse_doubtful_partners({team: own for team, own in varied.items() if team in joined})
        agents = (
            tuple(str(name) for team in own for name in members[team]) for own in joined.values()
        )
        teams = tuple(zip(("+".join(own) for own in joined.values()), agents, strict=True))
        return teams if len(joined) < len(members) else ()

    def needs_separate_policies(self, teams: Teams) -> bool:
        """Whether rivals cannot see which seat they are in, and yet should not do the same."""
        if any(self._seats_differ(*pair) for pair in self._rivals(teams, share_a_view=True)):
            return True
        return not self._takes_turns and any(
            self._appearances.are_alike(*pair) and self._roles_differ(*pair)
            for pair in self._rivals(teams, share_a_view=False)
        )

    def hides_nothing(self) -> bool:
        """Whether players take turns, and what one sees and does always settles what comes next.
        Chance counts as hidden, since a roll of the dice and a dealt card look alike from here."""
        results, repeats = dict[tuple[Any, int, int], Any](), 0
        for game in self._games if self._takes_turns else ():
            after: list[Any] = [move[:2] for move in game.moves[1:]]
            if game.is_whole and game.moves:
                after.append(round(_still_to_come(game, game.moves[-1]), 6))
            for move, result in zip(game.moves, after, strict=False):
                repeats += move[:3] in results
                if results.setdefault(move[:3], result) != result:
                    return False
        return repeats >= _FEWEST_CHANGES

    def turns(self) -> float:
        """The mean number that a player has in a game."""
        moves = sum(len(game.moves) for game in self._games)
        return moves / sum(len({move.agent for move in game.moves}) or 1 for game in self._games)

    def _rivals(self, teams: Teams, share_a_view: bool) -> list[frozenset[Any]]:
        """One pair of agents speaks for their teams."""
        chosen = {member: team for team, members in teams for member in members}
        by_sides = {
            frozenset(chosen.get(str(name), self._roster.lineup.team(name)) for name in pair): pair
            for pair, is_shared in self._is_view_shared.items()
            if is_shared == share_a_view
        }
        return [pair for sides, pair in by_sides.items() if len(sides) > 1][:_MOST_PAIRS]

    def _play(self, seed: int) -> Game:
        environment, moves, is_whole = self._environment, list[Move](), True
        steps = environment.reset([seed], once=True)
        while asked := {name: step.requests for name, step in steps.items() if step.requests}:
            if self._steps >= _MOST_STEPS:
                return Game(moves, self._roster.returns_in(0), False)
            actions = {name: self._mover(name).act(*requests) for name, requests in asked.items()}
            moves += self._moves(steps, actions)
            steps, self._steps = environment.step(actions), self._steps + 1
            self._on_step()
            ends = [step.outcomes for step in steps.values() if step.outcomes]
            is_whole = not (self._takes_turns and any(own.truncated.any() for own in ends))
        return Game(moves, self._roster.returns_in(0), is_whole)

    def _moves(self, steps: Mapping[str, Step], actions: Mapping[str, Leaves]) -> Iterator[Move]:
        names, returns = self._roster.names_in(0), self._roster.returns_in(0)
        seen, done, behavior_of = {}, {}, {}
        for key, own in actions.items():
            requests: Any = steps[key].requests
            for row, number in enumerate(requests.agents.tolist()):
                behavior_of[name := names[key, number]] = key
                seen[name] = _hash(self._space(key), view := take(requests.observation, row))
                if not self._takes_turns:
                    self._appearances.add(name, view)
                done[name] = hash(tuple(leaf[row].tobytes() for leaf in own))
        if self._steps < _VIEWS:
            self._compare_views(seen, behavior_of)
        everyone = sum(done.values())
        for name, action in done.items():
            yield Move(name, seen[name], action, everyone - action, returns.get(name, 0.0))

    def _compare_views(self, seen: dict[Any, int], behavior_of: dict[Any, str]) -> None:
        views = {name: (behavior_of[name], own) for name, own in seen.items()}
        for key in set(behavior_of.values()) if self._takes_turns else ():
            for name in [own for own in self._roster.members_of(key) if own not in views]:
                with suppress(Exception):  # A game need not show anything to a player who waits.
                    leaves = stack(self._space(key), self._environment.call("observe", name))
                    views[name] = key, _hash(self._space(key), take(leaves, 0))
        for pair in map(frozenset, combinations(views, 2)):
            if len({views[name][0] for name in pair}) == 1:
                is_shared = len({views[name] for name in pair}) == 1
                self._is_view_shared[pair] = self._is_view_shared.get(pair, True) and is_shared

    def _space(self, behavior: str) -> Space:
        return self._environment.behaviors[behavior].observation_space

    def _seats_differ(self, first: Any, second: Any) -> bool:
        """False where the observation shows whose turn it is, or the seats are seen to be alike."""
        returns: dict[tuple, dict[Any, list[float]]] = defaultdict(lambda: defaultdict(list))
        seen_by, later = defaultdict(set), Counter[int]()
        for game in self._games:
            for move in (move for move in game.moves if move.agent in (first, second)):
                returns[move[1:4]][move.agent].append(_still_to_come(game, move))
                seen_by[move.seen].add(move.agent)
            later.update({move.seen for move in game.moves[1:]})
        if max(later.values(), default=0) > 1 and all(len(own) == 1 for own in seen_by.values()):
            return False
        shared = {key: (own[first], own[second]) for key, own in returns.items() if len(own) == 2}
        covered = sum(len(one) + len(other) for one, other in shared.values())
        total = sum(len(values) for own in returns.values() for values in own.values())
        return 2 * covered < total or _actions_pay_differently(shared)

    def _roles_differ(self, first: Any, second: Any) -> bool:
        """Whether other actions pay in one seat than in the other, whatever is seen."""
        returns: dict[tuple, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
        for game in self._games:
            for move in (move for move in game.moves if move.agent in (first, second)):
                returns[None, move.action][move.agent == second].append(_still_to_come(game, move))
        return _actions_pay_differently({key: own for key, own in returns.items() if all(own)})


def _hash(space: Space, observation: Leaves) -> int:
    """Without the mask, which games often leave empty for a player who waits."""
    pairs = zip(walk(space), observation, strict=False)
    shown = (leaf for (path, _), leaf in pairs if path[:1] != (MASK_KEY,))
    # Adding 0 gives -0.0 the bytes of 0.0.
    return hash(tuple((leaf + 0 if leaf.dtype.kind == "f" else leaf).tobytes() for leaf in shown))


def _still_to_come(game: Game, move: Move) -> float:
    return game.returns.get(move.agent, 0.0) - move.earned


def _varies(returns: np.ndarray) -> bool:
    commonest = np.unique(returns, return_counts=True)[1].max()
    return bool(len(returns) - commonest >= _FEWEST_CHANGES)


def _refuse_doubtful_partners(returns: Mapping[str, np.ndarray]) -> None:
    """Partners may have small rewards of their own, and so may rivals who share their luck."""
    together = {
        pair: np.corrcoef([returns[team] for team in pair])[0, 1]
        for pair in combinations(returns, 2)
    }
    if together and max(together.values()) > 0.8 and min(together.values()) < -0.5:
        first, second = max(together, key=together.__getitem__)
        raise CanterError(
            f"{first} and {second} win and lose together, so they may be partners, but their "
            "returns are not the same. Say who plays with whom, such as --teams a,b c,d."
        )


def _actions_pay_differently(returns: Mapping[tuple, tuple[list[float], list[float]]]) -> bool:
    """`returns` has what each of two seats went on to earn, by the observation and the actions.

    One seat may simply be the better. That matters only if its lead depends on the action.
    """
    groups = [np.array(own) for pair in returns.values() for own in pair]
    size = max((np.abs(own).max() for own in groups), default=0.0)
    squares = sum(own.var() * len(own) for own in groups)
    pooled = squares / max(1, sum(len(own) - 1 for own in groups)) + (1e-4 * size) ** 2 + 1e-30

    def error(values: list[float]) -> float:
        """The squared standard error. A small sample borrows its variance from all the others."""
        return float(np.var(values) * len(values) + 4 * pooled) / (len(values) + 3) / len(values)

    leads = defaultdict(list)
    for (seen, *_), (first, second) in returns.items():
        leads[seen].append((fmean(first) - fmean(second), error(first) + error(second)))
    return any(
        abs(one[0] - other[0]) > _CLEAR * math.sqrt(one[1] + other[1])
        for own in leads.values()
        for one, other in combinations(own, 2)
    )
