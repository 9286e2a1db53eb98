"""Checks that a turn-based PettingZoo game keeps its rewards by PettingZoo's rule.

The rule is that `last()` gives a player the sum of `rewards` since that player's previous turn. A
game that breaks it has two returns for a player, and only its author knows which is meant.
"""

import math
from collections import defaultdict
from typing import Any

from canter.envs import results
from canter.envs.adapters.pettingzoo.roster import refuse_late_reward
from canter.errors import CanterError


class Ledger:
    """For one game, from its reset on."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._owed: dict[Any, float] = defaultdict(float)  # By `rewards`, since each one's turn.
        for name in env.agents:
            self._owed[name] = results.reward(env._cumulative_rewards.get(name, 0.0))
        # A game may leave `rewards` alone, and pay through `_cumulative_rewards` only.
        self._checked: set[Any] = set()
        self._largest = 0.0  # For the rounding of games that add up in float32.
        self._gone: set[Any] = set()

    def note_move(self) -> None:
        env = self._env
        if self._gone:  # A player may come back for another episode.
            self._gone.difference_update(env.agents)
        for name, value in getattr(env, "rewards", {}).items():
            if reward := results.reward(value):
                if name in self._gone:
                    refuse_late_reward(name, reward)
                self._owed[name] += reward
                self._checked.add(name)
                self._largest = max(self._largest, abs(reward))

    def note_departure(self, name: Any) -> None:
        """A game's own code for a finished player may pay others, or leave `rewards` as it was."""
        self._owed.pop(name, None)
        self._gone.add(name)
        for other in self._owed:
            paid = results.reward(self._env._cumulative_rewards.get(other, self._owed[other]))
            last = results.reward(getattr(self._env, "rewards", {}).get(other, 0.0))
            self._owed[other] += last if self._agree(paid, self._owed[other] + last) else 0.0

    def removed(self) -> list[tuple[Any, float]]:
        """The players that have left `agents` without a last turn, and what each is still owed."""
        present, kept = self._env.agents, self._env._cumulative_rewards
        return [
            (name, kept.get(name, own)) for name, own in self._owed.items() if name not in present
        ]

    def due(self, name: Any) -> Any:
        """What a player has coming, whoever's turn it is. Some games clear their sums late."""
        is_waiting = name in self._checked and name != self._env.agent_selection
        return self._owed[name] if is_waiting else self._env._cumulative_rewards[name]

    def settle(self, name: Any, paid: float) -> None:
        """`paid` is what the game gives the player at its turn."""
        owed, self._owed[name] = self._owed[name], 0.0
        if name in self._checked and math.isfinite(paid) and not self._agree(paid, owed):
            raise CanterError(
                f"last() gives the agent {name!r} a reward of {paid:g}, but `rewards` has paid it "
                f"{owed:g} since its previous turn. In PettingZoo, those must agree. In each step, "
                "set the mover's `_cumulative_rewards` to 0, give every agent its entry in "
                "`rewards`, and then call self._accumulate_rewards()."
            )

    def _agree(self, paid: float, owed: float) -> bool:
        return math.isclose(paid, owed, rel_tol=1e-4, abs_tol=1e-4 * self._largest)
