"""`canter.Search`."""

import math
import sys
import time
from contextlib import suppress
from typing import Any

import numpy as np

from canter.config.declaration import NOT_NEGATIVE, POSITIVE, Range, up_to
from canter.config.values import read_as
from canter.envs.user_code.calling import layers
from canter.errors import CanterError
from canter.search.copying import has_clone, without_checks
from canter.search.guide import Policies, PolicyGuide, check_can_guide
from canter.search.luck import Luck
from canter.search.sandbox import Sandbox, has_finished
from canter.search.study import (
    HiddenInformationError,
    Rules,
    SharedStateError,
    check_copy,
    check_independent,
    study,
)
from canter.search.tree import Tree

MOST_SIMULATIONS = 100_000  # Each keeps a copy of the game.
USUAL_SIMULATIONS = 200
LEVELS = (1, 2, 3, 4, 5)
_SLIPS = (0.5, 0.3, 0.17, 0.07, 0.0)  # Each level's chance of passing over its best move.
_LEVEL = Range("from 1 to 5", lambda value: LEVELS[0] <= value <= LEVELS[-1])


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
        most = read_as("simulations", int | None, simulations, up_to(MOST_SIMULATIONS, POSITIVE))
        self._seconds = read_as("seconds", float | None, seconds, POSITIVE) or math.inf
        level = read_as("level", float, level, _LEVEL)
        if most is None:  # A lower level must not depend on the machine's speed.
            most = MOST_SIMULATIONS if seconds and level == LEVELS[-1] else USUAL_SIMULATIONS
        self._simulations = round(most ** ((level - LEVELS[0]) / (LEVELS[-1] - LEVELS[0])))
        self._slip = np.interp(level, LEVELS, _SLIPS)
        self._rng = np.random.default_rng(read_as("seed", int | None, seed, NOT_NEGATIVE))
        self._policy, self._luck = policy, Luck()
        self._game: Any = None  # The latest, which the next three describe.
        self._rules: Rules
        self._guide: PolicyGuide
        self._pays_by_rewards = False

    def act(self, env: Any) -> int:
        """The action for the player whose turn it is, in a turn-based PettingZoo game. The game is
        left as it is, so pass the action to its `step`."""
        _check_turn(env)
        game = without_checks(env)
        with self._luck.lent_to(game):
            if game is not self._game:
                self._study(game)
            deadline = time.perf_counter() + self._seconds
            sandbox = Sandbox(game, self._luck, self._pays_by_rewards)
            check_copy(sandbox, game)
            self._luck.seed(int(self._rng.integers(2**32)))
            tree = self._grown(sandbox, deadline)
            if tree.is_surprised:
                self._rules = self._rules._replace(has_plain_results=False)
                tree = self._grown(sandbox, deadline)
            return sandbox.action(sandbox.start, tree.root.moves[self._choose(tree)])

    def _study(self, game: Any) -> None:
        self._game, declared = None, getattr(game, "perfect_information", None)
        if declared is not None and not declared:
            raise HiddenInformationError("it has hidden information.")
        if any(map(has_clone, layers(game))):
            self._rehearse(game)
        sandbox = Sandbox(game, self._luck, False)
        guide = PolicyGuide(self._policy, game, sandbox.agents)
        check_copy(sandbox, game)
        check_independent(sandbox, game)
        self._rules, self._guide = study(sandbox, declared), guide
        self._game, self._pays_by_rewards = game, sandbox.pays_by_rewards

    def _rehearse(self, game: Any) -> None:
        """A shallow clone would move the real game. So it is first tried on a deep copy, if the
        game allows one."""
        fault = None
        with suppress(Exception):
            double = Sandbox(game, self._luck, False, clones=False).start.env
            try:
                check_independent(Sandbox(double, self._luck, False), double)
            except SharedStateError as error:
                fault = error
        if fault:
            raise fault

    def _grown(self, sandbox: Sandbox, deadline: float) -> Tree:
        tree = Tree(sandbox, self._rules, self._guide)
        if len(tree.root.moves) > 1:
            tree.grow(self._simulations, lambda: time.perf_counter() < deadline)
        return tree

    def _choose(self, tree: Tree) -> int:
        """A mistake is another move that the policy finds natural. It is never one that the search
        has seen through, so a higher level overlooks only deeper things."""
        best, root = tree.best(), tree.root
        weights = np.sqrt(root.chances) * ~tree.is_refuted
        weights[best] = 0
        if root.is_solved or not weights.any() or self._rng.random() >= self._slip:
            return best
        return int(self._rng.choice(len(weights), p=weights / weights.sum()))


def _check_turn(env: Any) -> None:
    zoo = sys.modules.get("pettingzoo")
    if zoo is None or not isinstance(env, zoo.AECEnv):
        raise CanterError(
            f"A search needs a turn-based PettingZoo game itself, not {type(env).__name__}. For a "
            "game of Pgx or OpenSpiel, or a JaxEnvironment, canter.make_game gives one."
        )
    if not hasattr(env, "agent_selection"):
        raise CanterError("The game has not started. Call its reset first.")
    if env.agent_selection not in env.agents or has_finished(env, env.agent_selection):
        raise CanterError(
            "The player whose turn it is has finished. Pass None to the game's step, or reset it."
        )
