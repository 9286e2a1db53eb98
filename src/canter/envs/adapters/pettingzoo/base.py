"""The bookkeeping of a turn-based PettingZoo game, for other libraries' games to build on."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from pettingzoo import AECEnv


class AdaptedGame(AECEnv):
    """All players have the same spaces, and stay until the game ends."""

    def __init__(self, name: str, players: int, observations: Any, actions: Any) -> None:
        self.metadata = {"name": name, "render_modes": []}
        self.render_mode = None
        self.possible_agents = [f"player_{number}" for number in range(players)]
        self._observations, self._actions = observations, actions
        self.np_random = np.random.default_rng()

    def observation_space(self, agent: str) -> Any:
        return self._observations

    def action_space(self, agent: str) -> Any:
        return self._actions

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        self.agents, self.agent_selection = list(self.possible_agents), self.possible_agents[0]
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.infos: dict[str, dict] = {agent: {} for agent in self.agents}
        self._start()

    def step(self, action: Any) -> None:
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            self._was_dead_step(action)
        else:
            self._move(action)

    def clone(self) -> Self:
        """The position as it stands. The two games share their random generator."""
        twin = copy.copy(self)
        own = ("agents", "rewards", "_cumulative_rewards", "terminations", "truncations", "infos")
        for name in own:
            setattr(twin, name, getattr(self, name).copy())
        return twin

    def _start(self) -> None:
        """Deal a new game, and call `_arrive`."""
        raise NotImplementedError

    def _move(self, action: Any) -> None:
        """Play the move, and call `_arrive`."""
        raise NotImplementedError

    def _arrive(
        self, player: int, rewards: Sequence[float], terminated: bool, truncated: bool = False
    ) -> None:
        """Pay what the latest move has earned, and give the turn to `player`."""
        self._cumulative_rewards[self.agent_selection] = 0.0
        self.rewards = dict(zip(self.agents, rewards, strict=True))
        self._accumulate_rewards()
        self.terminations = dict.fromkeys(self.agents, terminated)
        self.truncations = dict.fromkeys(self.agents, truncated and not terminated)
        self.agent_selection = self.agents[player]
