"""An environment with numbers in its info, a level to set, and a key that is only text."""

import gymnasium
import numpy as np
from gymnasium import spaces
from support import UNIT


class Shop(gymnasium.Env):
    """Four steps that each pay `price` + `level`. "late" is in the info from episode `late` on."""

    observation_space = spaces.Box(0.0, 100.0, (1,))
    action_space = UNIT

    def __init__(self, price=1.0, level=0, late=0):
        self.price, self.level, self.late, self.episodes = price, level, late, 0

    def set_level(self, level):
        before, self.level = self.level, level
        return before

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        self.episodes += self.time == 4
        info = {"profit": self.time * self.price, "note": "text", "pair": np.ones(2)}
        if self.episodes > self.late:
            info['late, "odd"'] = np.float32(7)
        info["success"] = self.time == 4 and self.episodes % 2 == 0
        return np.float32([self.time]), self.price + self.level, False, self.time == 4, info


def raise_level(training):
    training.state["level"] = training.state.get("level", -1) + 1
    training.call("set_level", training.state["level"])
