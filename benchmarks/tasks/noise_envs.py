"""Environments that only have spaces: their observations and rewards are noise."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

_NUMBERS = spaces.Box(-40, 60, (3,), np.float64)
_AMOUNTS = spaces.Box(np.float32([-2, 0]), np.float32([2, 5]))
_PICTURE = spaces.Box(0, 255, (39, 45, 1), np.uint8)
_PARTS = [("speed", _NUMBERS), ("gear", spaces.Discrete(3)), ("grid", spaces.Box(-30, 30, (6, 6)))]
_PARTS += [("dials", spaces.MultiDiscrete([2, 3])), ("bits", spaces.MultiBinary(2))]
SPACES = {
    "amounts": (_NUMBERS, _AMOUNTS),
    "choice": (_NUMBERS, spaces.Discrete(4)),
    "choices": (spaces.Discrete(5), spaces.MultiDiscrete([3, 2])),
    "bits": (_NUMBERS, spaces.MultiBinary(3)),
    "picture": (_PICTURE, spaces.Discrete(3)),
    "colour": (spaces.Box(0, 255, (3, 40, 36), np.uint8), _AMOUNTS),
    "floats": (spaces.Box(-20, 50, (2, 36, 36)), spaces.Discrete(3)),
    "thumbnail": (spaces.Box(0, 255, (6, 5, 3), np.uint8), spaces.Discrete(3)),
    "parts": (spaces.Dict(_PARTS), _AMOUNTS),  # Its keys are not in sorted order.
    "all": (spaces.Dict([*_PARTS[:2], ("eye", _PICTURE), ("arm", _NUMBERS)]), _AMOUNTS),
}


class Noise(gymnasium.Env):
    def __init__(self, kind: str = "amounts", masks: bool = False) -> None:
        self.observation_space, self.action_space = SPACES[kind]
        if masks:
            self.action_masks = lambda: self._mask

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._steps = 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        self._steps += 1
        return self._observe(), self.np_random.normal(1), False, self._steps == 8, {}

    def _observe(self) -> Any:
        space = self.action_space
        counts = [2] * space.n if isinstance(space, spaces.MultiBinary) else None
        counts = counts or np.ravel(getattr(space, "nvec", getattr(space, "n", 2)))
        self._mask = np.concatenate([self.np_random.permutation(count) > 0 for count in counts])
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()
