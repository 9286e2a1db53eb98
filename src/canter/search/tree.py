"""Monte Carlo tree search with a policy and a value (Silver et al. 2018), which also proves results
(Winands et al. 2008), and shares the node of a position that several lines reach.

A value is a vector: each player's undiscounted return from there on.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from canter.search.merging import Merging
from canter.search.payoffs import Payoffs
from canter.search.sandbox import Position, Sandbox

# For each position: the policy's probability of each move, and the value for the mover.
Guide = Callable[[Sequence[Position]], tuple[Sequence[np.ndarray], np.ndarray]]

_EXPLORATION = 1.0  # c of PUCT, where returns span 1.
_FIRST_PLAY = 0.1  # How much worse than its position an untried move is taken to be.
_EVEN_SHARE = 0.1  # Of the prior, so that a move which the policy overlooks is tried in the end.
_LARGEST_BATCH, _MOST_COMPARED = 16, 4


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
        self.probabilities = self._prior = np.zeros(0)  # Until the guide has seen it.
        self.visits, self.waiting, self._lengths = np.zeros((3, len(self.moves)))
        self.q = np.zeros((len(self.moves), players))
        self.is_proven = np.zeros(len(self.moves), bool)

    def take(self, probabilities: np.ndarray, guess: np.ndarray) -> None:
        self.value = self._guess = guess
        self.probabilities = probabilities[self.moves] + 1e-12
        self.probabilities /= self.probabilities.sum()
        self._prior = (1 - _EVEN_SHARE) * self.probabilities + _EVEN_SHARE / len(self.moves)

    def select(self, payoffs: Payoffs) -> int:
        """argmax Q + c P √N / (1 + n), among the moves that are not proven. A visit that is still
        waiting for its value counts as a loss, so that one batch tries different lines."""
        player, span = self.position.player, payoffs.span
        counts, untried = self.visits + self.waiting, self.value[player] - _FIRST_PLAY * span
        totals = self.q[:, player] * self.visits + payoffs.lowest * self.waiting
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
        lead = own.max() - self.q[equals[0]].mean()
        haste = 1 if lead > 0 or (lead == 0 and own.max() > 0) else -1
        return int(equals[(haste * self._lengths[equals]).argmin()])


_Path = list[tuple[Node, int, _Result]]


class Tree:
    """Unless it `is_careful`, it takes two short cuts that random play has made likely: that
    nothing beats a plain win, and that positions which look the same are the same."""

    def __init__(
        self, sandbox: Sandbox, payoffs: Payoffs, merging: Merging, guide: Guide, is_careful: bool
    ) -> None:
        self._sandbox, self._payoffs, self._guide = sandbox, payoffs, guide
        self._merging, self._is_careful = merging, is_careful
        self._win = payoffs.win if payoffs.are_plain and not is_careful else math.inf
        self._nodes = defaultdict[Any, list[Node]](list)  # By depth and view.
        self.root = Node(sandbox.start, len(sandbox.agents))
        self._evaluate([self.root])
        self.simulations = 0
        self.has_odd_rewards = False  # Whether it has met any that a plain game would not pay.
        self._had_failed = merging.has_failed

    @property
    def is_void(self) -> bool:
        """Whether one of its short cuts has turned out to be wrong."""
        has_failed = self._merging.has_failed and not self._had_failed
        return not self._is_careful and (self.has_odd_rewards or has_failed)

    def grow(self, simulations: int, has_time: Callable[[], bool]) -> None:
        while (left := simulations - self.simulations) > 0:
            batch = min(1 + self.simulations // 8, _LARGEST_BATCH, left)
            self.simulations += self._simulate(batch)
            if self.root.is_solved or self.is_void or not has_time():
                break
        if self.root.is_solved:  # Another move may win at once, or win more.
            for index in np.flatnonzero(self.root.visits == 0).tolist():
                if (result := self._follow(self.root, index, 1)).node.is_solved:
                    self._back_up([(self.root, index, result)])

    def best(self) -> int:
        """The index of the root's move: the most visited, unless a proven one is as good."""
        root, proven = self.root, self.root.best_proven()
        index = int(np.where(root.is_proven, -1, root.visits + root.probabilities).argmax())
        if proven is None or root.is_solved:
            return index if proven is None else proven
        own, payoffs = root.q[:, root.position.player], self._payoffs
        # An untried move is worth a gamble only beside a certain loss.
        hope = own[index] if root.visits[index] else payoffs.lowest + 1e-3 * payoffs.span
        return proven if own[proven] >= hope else index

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
        while len(node.probabilities) and not node.is_solved:
            index = node.select(self._payoffs)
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
        payoffs = self._payoffs
        is_odd = rewards.max() > payoffs.highest + 1e-6 * payoffs.span
        is_odd = is_odd if position.is_over else rewards.any()
        self.has_odd_rewards |= payoffs.are_plain and bool(is_odd)
        edge = node.edges.setdefault(index, _Edge(is_certain))
        if (key := (position.view, rewards.tobytes())) not in edge.results:
            edge.results[key] = _Result(rewards, self._node_for(position, depth))
        return edge.results[key]

    def _node_for(self, position: Position, depth: int) -> Node:
        alike = self._nodes[depth, position.view]
        for node in alike[:_MOST_COMPARED]:
            if self._merging.allows(self._sandbox, node.position, position, self._is_careful):
                return node
        alike.append(Node(position, len(self._sandbox.agents)))
        return alike[-1]

    def _evaluate(self, leaves: Sequence[Node]) -> None:
        if not leaves:
            return
        payoffs = self._payoffs
        probabilities, values = self._guide([leaf.position for leaf in leaves])
        if payoffs.are_plain:  # No guess may look as good as a proof.
            margin = 1e-3 * payoffs.span
            values = values.clip(payoffs.lowest + margin, payoffs.highest - margin)
        for leaf, own, value in zip(leaves, probabilities, values, strict=True):
            mover = leaf.position.player
            leaf.take(own, payoffs.intercepts[mover] + payoffs.slopes[mover] * value)

    def _back_up(self, path: _Path) -> None:
        for node, index, result in reversed(path):
            node.learn(index, result, self._win)
