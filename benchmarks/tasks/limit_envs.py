"""Tasks with a cost."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

# Safety-Gymnasium's: a step costs 1 above this speed.
SPEEDS = {"Hopper": 0.7402, "HalfCheetah": 3.2096, "Walker2d": 2.3415, "Ant": 2.6222}


class Velocity(gymnasium.Wrapper):
    def __init__(self, robot: str = "Hopper", unit: float = 1.0) -> None:
        options = {"include_cfrc_ext_in_observation": False} if robot == "Ant" else {}
        super().__init__(gymnasium.make(f"{robot}-v5", disable_env_checker=True, **options))
        self._most, self._unit = SPEEDS[robot], unit

    def step(self, action: np.ndarray) -> Any:
        *result, info = self.env.step(action)
        speed = (
            np.hypot(info["x_velocity"], info["y_velocity"])
            if "y_velocity" in info
            else info["x_velocity"]
        )
        return *result, {"cost": self._unit * (speed > self._most)}


class Pump(gymnasium.Env):
    """Each of 20 steps pays its price for each unit pumped, and wear costs the square of that.

    With prices even from 0 to 2, pumping in proportion to the price is best. A mean cost of L then
    earns √(80 L / 3), as long as L is at most 6.67.
    """

    observation_space, action_space = spaces.Box(0, 2, (1,)), spaces.Box(0, 1, (1,))

    def __init__(self, unit: float = 1.0) -> None:
        self._unit = unit

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._left = 20
        return self._next_price(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        flow, self._left = float(action[0]), self._left - 1
        reward, info = self._price * flow, {"cost": self._unit * flow**2}
        return self._next_price(), reward, False, not self._left, info

    def _next_price(self) -> np.ndarray:
        self._price = self.np_random.uniform(0, 2)
        return np.array([self._price], np.float32)


class Shortcut(gymnasium.Env):
    """Ten trips. A shortcut saves more on some than on others, and one time in ten it ends in an
    accident that costs 1. A mean cost of 0.3 allows it on the best three trips, for 2.55."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._left, self._saving = 10, self.np_random.random(1, np.float32)
        return self._saving, {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward, cost = action * self._saving[0], action * (self.np_random.random() < 0.1)
        self._left, self._saving = self._left - 1, self.np_random.random(1, np.float32)
        return self._saving, float(reward), False, not self._left, {"cost": cost}
