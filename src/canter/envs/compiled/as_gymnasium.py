"""A JAX environment behind Gymnasium's interface, for evaluation and for the host collector."""

from typing import Any

import gymnasium
import jax
import numpy as np

from canter.envs.compiled.base import JaxEnvironment
from canter.envs.compiled.batch import check_functions


class JaxAsGymnasium(gymnasium.Env):
    def __init__(self, env: JaxEnvironment) -> None:
        self.jax_environment = env
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self._canter_sets = env._sets
        self._reset, self._step = jax.jit(env.reset), jax.jit(env._transition)
        self._state: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if self._state is None:
            check_functions(self.jax_environment)
        self._state, observation = self._reset(self._key())
        return jax.tree.map(np.asarray, observation), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._state, *result = self._step(self._state, action, self._key())
        observation, reward, terminated, truncated = jax.tree.map(np.asarray, result)
        return observation, float(reward), bool(terminated), bool(truncated), {}

    def _key(self) -> np.ndarray:
        return self.np_random.integers(2**32, size=2, dtype=np.uint32)
