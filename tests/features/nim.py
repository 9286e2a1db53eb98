"""Nim: take one or two sticks, and whoever takes the last wins. Leave a multiple of 3 to win."""

from gymnasium import spaces
from pettingzoo import AECEnv


class Nim(AECEnv):
    possible_agents = ("player_0", "player_1")

    def __init__(self, sticks=7):
        self.first_sticks = sticks

    def observation_space(self, agent):
        return spaces.Discrete(8)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return self.sticks

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection = list(self.possible_agents), "player_0"
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(4)
        )
        self.sticks = self.first_sticks
        self.infos = {agent: {"action_mask": [1, self.sticks > 1]} for agent in self.agents}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        self.sticks -= action + 1
        assert self.sticks >= 0
        (self.agent_selection,) = set(self.agents) - {mover}
        self.infos = {agent: {"action_mask": [1, self.sticks > 1]} for agent in self.agents}
        if not self.sticks:
            self.rewards = {mover: 1, self.agent_selection: -1}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()
        return None


def perfect(sticks):
    return int(sticks % 3 == 2)


def greedy(sticks, mask):
    return int(mask[1])
