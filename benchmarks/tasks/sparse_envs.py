"""Tasks that seldom pay."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformReward


def unpaid(name: str) -> gymnasium.Env:
    return TransformReward(gymnasium.make(name), lambda reward: 0.0)


def rooms(name: str = "MiniGrid-MultiRoom-N4-S5-v1") -> gymnasium.Env:
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gymnasium.make(name))


class Corridor(gymnasium.Env):
    """The agent sees its cell. It steps on, stays, or steps back, and the far end pays 1.

    Which action does which differs from cell to cell, so no one habit gets it there.
    """

    action_space = spaces.Discrete(3)

    def __init__(self, length: int = 40) -> None:
        self.observation_space, self.length = spaces.Discrete(length + 1), length
        self.moves = np.random.default_rng(0).permuted(np.tile([1, 0, -1], (length, 1)), axis=1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.cell = self.time = 0
        return self.cell, {}

    def step(self, action: Any) -> Any:
        self.cell, self.time = max(0, self.cell + self.moves[self.cell, action]), self.time + 1
        has_arrived = self.cell == self.length
        return self.cell, float(has_arrived), has_arrived, self.time == 2 * self.length, {}


class BitFlipping(gymnasium.Env):
    """Flip one bit a step, until all match the goal (Andrychowicz et al. 2017)."""

    def __init__(self, bits: int = 20) -> None:
        keys = "observation", "achieved_goal", "desired_goal"
        self.observation_space = spaces.Dict(dict.fromkeys(keys, spaces.MultiBinary(bits)))
        self.action_space, self.bits = spaces.Discrete(bits), bits

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return -(achieved_goal != desired_goal).any(axis=-1).astype(float)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        (self.state, self.goal), self.time = (
            self.np_random.integers(2, size=(2, self.bits), dtype=np.int8),
            0,
        )
        return self._seen(), {}

    def step(self, action: Any) -> Any:
        self.state[action] ^= 1
        self.time += 1
        reward = self.compute_reward(self.state, self.goal, {})
        return (
            self._seen(),
            reward,
            reward == 0,
            self.time == self.bits,
            {"is_success": reward == 0},
        )

    def _seen(self) -> dict[str, np.ndarray]:
        return {"observation": self.state, "achieved_goal": self.state, "desired_goal": self.goal}


class Reach(gymnasium.Env):
    """Steer a point in five dimensions to within 0.15 of a goal. Each step elsewhere costs 1."""

    observation_space = spaces.Dict(
        dict.fromkeys(("observation", "achieved_goal", "desired_goal"), spaces.Box(-1, 1, (5,)))
    )
    action_space = spaces.Box(-1, 1, (5,))

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return -(np.linalg.norm(achieved_goal - desired_goal, axis=-1) > 0.15).astype(float)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        (self.place, self.goal), self.time = (
            np.float32(self.np_random.uniform(-0.8, 0.8, (2, 5))),
            0,
        )
        return self._seen(), {}

    def step(self, action: Any) -> Any:
        self.place, self.time = np.clip(self.place + 0.1 * action, -1, 1), self.time + 1
        reward = self.compute_reward(self.place, self.goal, {})
        return self._seen(), reward, False, self.time == 50, {"is_success": reward == 0}

    def _seen(self) -> dict[str, np.ndarray]:
        return {"observation": self.place, "achieved_goal": self.place, "desired_goal": self.goal}
