"""Large pictures, for timing the networks that read them."""

from typing import Any

import gymnasium
import numpy as np


class Screen(gymnasium.Env):
    """Atari's shapes, in a Python environment that costs almost nothing."""

    observation_space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(6)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.picture = self.np_random.integers(256, size=(4, 84, 84), dtype=np.uint8)
        return self.picture, {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        return self.picture, float(action == 0), self.np_random.random() < 0.02, False, {}
