"""A game with a small picture, whose steps cost almost nothing: catch the falling ball."""

from typing import Any

import gymnasium
import numpy as np


class Catch(gymnasium.Env):
    """The picture is 10×10×4, as in MinAtar: the paddle, the ball, its trail and the floor."""

    observation_space = gymnasium.spaces.Box(0, 1, (10, 10, 4), np.uint8)
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.paddle, self.row, self.column = 4, 1, int(self.np_random.integers(10))
        return self.picture(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.paddle = min(max(self.paddle + int(action) - 1, 0), 9)
        self.row += 1
        has_landed = self.row == 9
        reward = (1.0 if self.paddle == self.column else -1.0) if has_landed else 0.0
        return self.picture(), reward, has_landed, False, {}

    def picture(self) -> np.ndarray:
        picture = np.zeros((10, 10, 4), np.uint8)
        picture[9, self.paddle, 0] = picture[9, :, 3] = 1
        picture[self.row, self.column, 1] = picture[self.row - 1, self.column, 2] = 1
        return picture
