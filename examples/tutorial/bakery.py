"""A bakery decides each morning how many trays to bake. docs/guides/tutorial.md trains it."""

import gymnasium
import numpy as np
from gymnasium import spaces

PRICE, COST, DAYS = 3.0, 1.0, 28


class Bakery(gymnasium.Env):
    observation_space = spaces.Dict(
        {
            "forecast": spaces.Box(0, 20, (1,)),  # Trays that customers are expected to want.
            "is_weekend": spaces.Discrete(2),
        }
    )
    action_space = spaces.Discrete(11)  # Trays to bake.

    def __init__(self, busyness=1.0):
        self.busyness = busyness

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.profit, self.wasted = 0, 0.0, 0
        return self.morning(), {}

    def step(self, action):
        demand = self.np_random.poisson(self.forecast + 2 * self.is_weekend)
        sold = min(action, demand)
        reward = PRICE * sold - COST * action
        self.day += 1
        self.profit += reward
        self.wasted += action - sold
        info = {"wasted": self.wasted, "is_success": self.profit > 150}
        return self.morning(), reward, False, self.day == DAYS, info

    def morning(self):
        self.forecast = self.busyness * self.np_random.uniform(1, 6)
        self.is_weekend = int(self.day % 7 >= 5)
        return {"forecast": np.float32([self.forecast]), "is_weekend": self.is_weekend}
