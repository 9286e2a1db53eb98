"""`canter.Search`."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from canter.config.declaration import NOT_NEGATIVE, POSITIVE, Range, up_to
from canter.config.values import read_as
from canter.envs.adapters.pettingzoo.turns import TURN_BASED
from canter.envs.open_spiel.library import game_at, is_spiel_state
from canter.errors import CanterError
from canter.search.checks import check_repeatable, check_same_start, left_alone
from canter.search.copying import without_checks
from canter.search.guide import Policies, PolicyGuide, check_can_guide
from canter.search.hidden import HiddenInformationError, check_nothing_hidden
from canter.search.luck import Luck
from canter.search.merging import Merging
from canter.search.payoffs import Payoffs, payoffs_in
from canter.search.playouts import played, survey
from canter.search.sandbox import Sandbox, has_finished
from canter.search.tree import Tree

MOST_SIMULATIONS = 100_000  # Each keeps a copy of the game.
USUAL_SIMULATIONS, SIMULATIONS = 200, up_to(MOST_SIMULATIONS, POSITIVE)
LEVELS = (1, 2, 3, 4, 5)
_SLIPS = (0.5, 0.3, 0.17, 0.07, 0.0)  # Each level's chance of passing over its best move.
_LEVEL = Range("from 1 to 5", lambda value: LEVELS[0] <= value <= LEVELS[-1])


@dataclass
class _Known:
    """What the search has found out about one game object."""

    game: Any
    guide: PolicyGuide
    payoffs: Payoffs
    merging: Merging
    pays_by_rewards: bool


class Search:
    """Looks ahead in a turn-based game with nothing hidden, guided by a policy and its value.

    Args:
        policy: From `canter.load`. Where players have different spaces, a run's `policies`.
        simulations: The most lines of play to try for each move. By default 200, or no limit but
            the highest if you give `seconds`.
        seconds: The most time for each move. The first in a game also takes a moment to study it.
        level: From 1, a beginner, to 5, its full strength.
        seed: Makes its moves repeatable, unless it runs out of `seconds`.
    """

    def __init__(
        self,
        policy: Policies,
        simulations: int | None = None,
        *,
        seconds: float | None = None,
        level: float = 5,
        seed: int | None = None,
    ) -> None:
        check_can_guide(policy)
        most = read_as("simulations", int | None, simulations, SIMULATIONS)
        self._seconds = read_as("seconds", float | None, seconds, POSITIVE) or math.inf
        level = read_as("level", float, level, _LEVEL)
        if most is None:  # A lower level must not depend on the machine's speed.
            most = MOST_SIMULATIONS if seconds and level == LEVELS[-1] else USUAL_SIMULATIONS
        self._simulations = round(most ** ((level - LEVELS[0]) / (LEVELS[-1] - LEVELS[0])))
        self._slip = np.interp(level, LEVELS, _SLIPS)
        self._rng = np.random.default_rng(read_as("seed", int | None, seed, NOT_NEGATIVE))
        self._policy, self._luck = policy, Luck()
        self._known: _Known | None = None  # Of the latest game object.
        self._spiel: Any = None  # Stands in for a state of OpenSpiel's.

    def act(self, env: Any) -> int:
        """The action for the player whose turn it is, in a turn-based PettingZoo game or a state of
        OpenSpiel's. The game is left as it is, so pass the action to its `step`."""
        if is_spiel_state(env):
            env = self._spiel = game_at(env, self._spiel)
        _check_turn(env)
        game = without_checks(env)
        with self._luck.lent_to(game):
            if not (self._known and self._known.game is game):
                self._known = self._study(game)
            deadline = time.perf_counter() + self._seconds
            sandbox = Sandbox(game, self._luck, self._known.pays_by_rewards)
            check_same_start(sandbox, game)
            self._luck.seed(int(self._rng.integers(2**32)))
            tree = self._grown(sandbox, self._known, lambda: time.perf_counter() < deadline)
            return sandbox.action(sandbox.start, tree.root.moves[self._choose(tree)])

    def _study(self, game: Any) -> _Known:
        declared = getattr(game, "perfect_information", None)
        if declared is not None and not declared:
            raise HiddenInformationError("it has hidden information.")
        sandbox = Sandbox(game, self._luck, False)
        guide = PolicyGuide(self._policy, game, sandbox.agents)
        check_same_start(sandbox, game)
        with left_alone(game) as check_unmoved:
            for _ in played(sandbox, sandbox.start, 0):
                check_unmoved()
            check_repeatable(sandbox, sandbox.start)
            games = survey(sandbox)
            for visit in games[0][:1]:  # The game's end may be too near to show what a copy loses.
                check_repeatable(sandbox, visit.position)
            check_nothing_hidden(sandbox, games, bool(declared))
        payoffs = payoffs_in(games, len(sandbox.agents))
        return _Known(game, guide, payoffs, Merging(), sandbox.pays_by_rewards)

    def _grown(self, sandbox: Sandbox, known: _Known, has_time: Callable[[], bool]) -> Tree:
        """What is left of the budget after a proof goes to a search without short cuts. That may
        find a prize which random play never did."""

        def grown(simulations: int, is_careful: bool) -> Tree:
            tree = Tree(sandbox, known.payoffs, known.merging, known.guide, is_careful)
            tree.grow(simulations if len(tree.root.moves) > 1 else 0, has_time)
            if tree.has_odd_rewards:
                known.payoffs = known.payoffs._replace(are_plain=False)
            return tree

        while (tree := grown(self._simulations, False)).is_void and has_time():
            pass  # Each short cut can fail only once.
        if not (tree.root.is_solved and tree.simulations < self._simulations and has_time()):
            return tree
        careful, player = grown(self._simulations - tree.simulations, True), sandbox.start.player
        is_better = careful.has_odd_rewards and careful.root.value[player] > tree.root.value[player]
        return careful if careful.root.is_solved or is_better else tree

    def _choose(self, tree: Tree) -> int:
        """A mistake is another move that the policy finds natural. It is never one that the search
        has proven to be worse, so a higher level overlooks only deeper things."""
        best, root = tree.best(), tree.root
        own = root.q[:, root.position.player]
        is_refuted = root.is_proven & ((own < own[best]) | (not root.visits[best]))
        weights = np.sqrt(root.probabilities) * ~is_refuted
        weights[best] = 0
        if root.is_solved or not weights.any() or self._rng.random() >= self._slip:
            return best
        return int(self._rng.choice(len(weights), p=weights / weights.sum()))


def _check_turn(env: Any) -> None:
    if not TURN_BASED.accepts(env):
        raise CanterError(
            f"A search needs a turn-based PettingZoo game itself, not {type(env).__name__}. For a "
            "game of Pgx or a JaxEnvironment, canter.make_game gives one."
        )
    if not hasattr(env, "agent_selection"):
        raise CanterError("The game has not started. Call its reset first.")
    if env.agent_selection not in env.agents or has_finished(env, env.agent_selection):
        raise CanterError(
            "The player whose turn it is has finished. Pass None to the game's step, or reset it."
        )
