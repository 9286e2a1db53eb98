"""Monte Carlo tree search with a policy and a value (Silver et al. 2018), which also proves results
(Winands et al. 2008), and shares the node of a position that several lines reach.

A value is a vector: each player's undiscounted return from there on.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from canter.search.sandbox import Position, Sandbox
from canter.search.study import Rules

# For each position: the policy's chance of each move, and the value for the mover.
Guide = Callable[[Sequence[Position]], tuple[Sequence[np.ndarray], np.ndarray]]

_EXPLORATION = 1.0  # c of PUCT, where returns span 1.
_FIRST_PLAY = 0.1  # How much worse than its position an untried move is taken to be.
_EVEN_SHARE = 0.1  # Of the prior, so that a move which the policy overlooks is tried in the end.
_LARGEST_BATCH = 16


@dataclass(slots=True)
class _Result:
    """One of the things that a move can lead to."""

    rewards: np.ndarray
    node: "Node"
    count: int = 0
    share: Any = 0.0  # count × (rewards + the node's value), as its edge last added that up.


@dataclass(slots=True)
class _Edge:
    is_certain: bool
    results: dict[Any, _Result] = field(default_factory=dict)
    total: Any = 0.0  # Of the results' shares.


class Node:
    def __init__(self, position: Position, players: int) -> None:
        self.position, self.is_solved = position, position.is_over
        self.value = self._guess = np.zeros(players)
        self.length = 0  # Once it is solved: the moves until the game ends.
        self.moves = np.flatnonzero([] if position.is_over else position.mask)
        self.edges: dict[int, _Edge] = {}
        self.chances = self._prior = np.zeros(0)  # Until the guide has seen it.
        self.visits, self.waiting, self._lengths = np.zeros((3, len(self.moves)))
        self.q = np.zeros((len(self.moves), players))
        self.is_proven = np.zeros(len(self.moves), bool)

    def take(self, chances: np.ndarray, guess: np.ndarray) -> None:
        self.value = self._guess = guess
        self.chances = chances[self.moves] + 1e-12
        self.chances /= self.chances.sum()
        self._prior = (1 - _EVEN_SHARE) * self.chances + _EVEN_SHARE / len(self.moves)

    def select(self, rules: Rules) -> int:
        """argmax Q + c P √N / (1 + n), among the moves that are not proven. A visit that is still
        waiting for its value counts as a loss, so that one batch tries different lines."""
        player, span = self.position.player, rules.highest - rules.lowest
        counts, untried = self.visits + self.waiting, self.value[player] - _FIRST_PLAY * span
        totals = self.q[:, player] * self.visits + rules.lowest * self.waiting
        scores = np.where(counts, totals / np.maximum(counts, 1), untried)
        scores += (_EXPLORATION * span * math.sqrt(counts.sum() + 1)) * self._prior / (1 + counts)
        scores[self.is_proven] = -np.inf
        return int(scores.argmax())

    def learn(self, index: int, result: _Result, win: float) -> None:
        """Count a visit to a move. A proven return of `win` settles the position."""
        edge, reached = self.edges[index], result.node
        self.waiting[index] -= 1
        self.visits[index] += 1
        if edge.is_certain:
            self.q[index], self.is_proven[index] = result.rewards + reached.value, reached.is_solved
            self._lengths[index] = reached.length + 1
        else:
            result.count += 1
            earlier, result.share = result.share, result.count * (result.rewards + reached.value)
            edge.total = edge.total + result.share - earlier
            self.q[index] = edge.total / self.visits[index]
        weights, player = self.visits * ~self.is_proven, self.position.player
        self.value = (self._guess + weights @ self.q) / (1 + weights.sum())
        if (best := self.best_proven()) is not None:
            self.is_solved = self.q[best, player] >= win or bool(self.is_proven.all())
            if self.is_solved or self.q[best, player] > self.value[player]:
                self.value, self.length = self.q[best].copy(), int(self._lengths[best])

    def best_proven(self) -> int | None:
        """Among equals, it hurries to a good end, and puts off a bad one."""
        if not self.is_proven.any():
            return None
        own = np.where(self.is_proven, self.q[:, self.position.player], -np.inf)
        equals = np.flatnonzero(own == own.max())
        haste = 1 if own.max() > self.q[equals[0]].mean() else -1
        return int(equals[(haste * self._lengths[equals]).argmin()])


_Path = list[tuple[Node, int, _Result]]


class Tree:
    def __init__(self, sandbox: Sandbox, rules: Rules, guide: Guide) -> None:
        self._sandbox, self._rules, self._guide = sandbox, rules, guide
        self._win = rules.highest - 1e-6 if rules.has_plain_results else math.inf
        self._nodes: dict[Any, Node] = {}
        self.root = Node(sandbox.start, len(sandbox.agents))
        self._evaluate([self.root])
        # Set if the game pays what its rules did not foresee. The proofs are then void.
        self.is_surprised = False

    def grow(self, simulations: int, has_time: Callable[[], bool]) -> None:
        done = 0
        while done < simulations and not (self.root.is_solved or self.is_surprised):
            done += self._simulate(min(1 + done // 8, _LARGEST_BATCH, simulations - done))
            if not has_time():
                break
        if self.root.is_solved:  # Another move may win at once, or win more.
            for index in np.flatnonzero(self.root.visits == 0).tolist():
                if (result := self._follow(self.root, index, 1)).node.is_solved:
                    self._back_up([(self.root, index, result)])

    def best(self) -> int:
        """The index of the root's move: the most visited, unless a proven one is as good."""
        root, proven = self.root, self.root.best_proven()
        if proven is not None and root.is_solved:
            return proven
        index = int(np.where(root.is_proven, -1, root.visits + root.chances).argmax())
        if proven is None or self.is_refuted[proven]:
            return index
        own = root.q[:, root.position.player]
        return proven if own[proven] >= own[index] or not root.visits[index] else index

    @property
    def is_refuted(self) -> np.ndarray:
        """For each of the root's moves, whether it is proven to be a loss."""
        own = self.root.q[:, self.root.position.player]
        return self.root.is_proven & (own <= self._rules.lowest + 1e-6) & (self._win < math.inf)

    def _simulate(self, count: int) -> int:
        """Follow up to so many lines, and value their new positions together."""
        paths, leaves, done = list[_Path](), dict[int, Node](), 0
        while done < count and not self.root.is_solved:
            leaf = (path := self._descend())[-1][2].node
            # A line that ends in a position that is solved already has cost next to nothing.
            is_certain = all(node.edges[index].is_certain for node, index, _ in path)
            done += not (leaf.is_solved and leaf.length and is_certain)
            if leaf.is_solved:
                self._back_up(path)
                continue
            paths.append(path)
            if id(leaf) in leaves:
                break
            leaves[id(leaf)] = leaf
        self._evaluate(list(leaves.values()))
        for path in paths:
            self._back_up(path)
        return done

    def _descend(self) -> _Path:
        node, path = self.root, _Path()
        while len(node.chances) and not node.is_solved:
            index = node.select(self._rules)
            path.append((node, index, result := self._follow(node, index, len(path) + 1)))
            node = result.node
        return path

    def _follow(self, node: Node, index: int, depth: int) -> _Result:
        """A move that meets chance is played anew each time, so no line knows its outcome."""
        node.waiting[index] += 1
        if (edge := node.edges.get(index)) and edge.is_certain:
            return next(iter(edge.results.values()))
        sandbox = self._sandbox
        rewards, position, is_certain = sandbox.play(sandbox.copy(node.position), node.moves[index])
        most = self._rules.highest + 1e-6 if position.is_over else 0.0
        is_odd = rewards.max() > most or (rewards.any() and not position.is_over)
        self.is_surprised |= self._rules.has_plain_results and bool(is_odd)
        edge, key = node.edges.setdefault(index, _Edge(is_certain)), (depth, position.view)
        if (key, rewards.tobytes()) not in edge.results:
            reached = self._nodes.get(key) or Node(position, len(rewards))
            if self._rules.merges:
                self._nodes[key] = reached
            edge.results[key, rewards.tobytes()] = _Result(rewards, reached)
        return edge.results[key, rewards.tobytes()]

    def _evaluate(self, leaves: Sequence[Node]) -> None:
        if not leaves:
            return
        rules, (chances, values) = self._rules, self._guide([leaf.position for leaf in leaves])
        if rules.has_plain_results:  # No guess may look as good as a proof.
            margin = 1e-3 * (rules.highest - rules.lowest)
            values = values.clip(rules.lowest + margin, rules.highest - margin)
        for leaf, own, value in zip(leaves, chances, values, strict=True):
            mover = leaf.position.player
            leaf.take(own, rules.intercepts[mover] + rules.slopes[mover] * value)

    def _back_up(self, path: _Path) -> None:
        for node, index, result in reversed(path):
            node.learn(index, result, self._win)
