"""Tasks that cannot be solved without memory. `canter train memory_envs.py:Cue` trains on one."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation


def _showing(name: str, kept: list[int]) -> gymnasium.Env:
    env = gymnasium.make(name)
    whole: Any = env.observation_space
    space = spaces.Box(whole.low[kept], whole.high[kept])
    return TransformObservation(env, lambda observation: observation[kept], space)


def cartpole_without_velocities() -> gymnasium.Env:
    return _showing("CartPole-v1", [0, 2])


def pendulum_without_velocity() -> gymnasium.Env:
    return _showing("Pendulum-v1", [0, 1])


def repeat_previous() -> gymnasium.Env:
    from popgym.envs import RepeatPreviousEasy

    return RepeatPreviousEasy()


class Cue(gymnasium.Env):
    """The first observation shows one of `cues`. `delay` steps later, naming it pays 1.

    Until then the observations are noise, and a mask allows only two other actions, which do
    nothing. So the agent cannot carry the cue in its own actions.
    """

    def __init__(self, delay: int = 20, cues: int = 4) -> None:
        self.delay, self.cues = delay, cues
        self.observation_space = spaces.Box(-1, 1, (cues + 3,))
        self.action_space = spaces.Discrete(cues + 2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.cue, self.time = self.np_random.integers(self.cues), 0
        return self._seen(), self._info()

    def step(self, action: Any) -> Any:
        is_over = self.time == self.delay
        self.time += 1
        return self._seen(), float(is_over and action == self.cue), is_over, False, self._info()

    def _seen(self) -> np.ndarray:
        seen = np.zeros(self.cues + 3, np.float32)
        seen[self.cue] = self.time == 0
        seen[-3:] = *self.np_random.uniform(-1, 1, 2), self.time == self.delay
        return seen

    def _info(self) -> dict[str, np.ndarray]:
        is_answer = np.arange(self.cues + 2) < self.cues
        return {"action_mask": is_answer == (self.time == self.delay)}
