"""A task as users write them: a few lines of plain Python, which cost little beside learning."""

from typing import Any

import gymnasium
import numpy as np


class Thermostat(gymnasium.Env):
    """Keep a room at a target temperature, by cooling, idling or heating."""

    observation_space = gymnasium.spaces.Box(-50, 80, (4,))
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.room, self.target, self.outside = self.np_random.uniform(10, 30, 3).tolist()
        self.radiator, self.steps = 0.0, 0
        return self._observation(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.radiator += 0.3 * (action - 1 - self.radiator)
        self.room += self.radiator + 0.02 * (self.outside - self.room)
        self.steps += 1
        return self._observation(), -abs(self.room - self.target), False, self.steps == 200, {}

    def _observation(self) -> np.ndarray:
        return np.array([self.room, self.target, self.outside, self.radiator], np.float32)
