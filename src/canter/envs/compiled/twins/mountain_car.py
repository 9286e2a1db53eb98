"""The mountain car (Moore 1990), with discrete and continuous actions and Gymnasium's constants."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from canter.envs.compiled.base import JaxEnvironment
from canter.policy.arrays import Array

LEFT_WALL, RIGHT_WALL = -1.2, 0.6
SPEED_LIMIT = 0.07
GRAVITY = 0.0025


@dataclass(frozen=True)
class _Car(JaxEnvironment):
    """The state is the observation: position and velocity."""

    goal_velocity: float = 0.0

    observation_space = spaces.Box(
        np.array([LEFT_WALL, -SPEED_LIMIT], np.float32),
        np.array([RIGHT_WALL, SPEED_LIMIT], np.float32),
    )

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = jnp.stack([jax.random.uniform(key, minval=-0.6, maxval=-0.4), 0.0])
        return state, state

    def _drive(self, state: Array, push: Array, flag: float) -> tuple[Array, Array]:
        position, velocity = state
        velocity += push - GRAVITY * jnp.cos(3 * position)
        velocity = jnp.clip(velocity, -SPEED_LIMIT, SPEED_LIMIT)
        position = jnp.clip(position + velocity, LEFT_WALL, RIGHT_WALL)
        velocity = jnp.where((position <= LEFT_WALL) & (velocity < 0), 0.0, velocity)
        arrived = (position >= flag) & (velocity >= self.goal_velocity)
        return jnp.stack([position, velocity]), arrived


@dataclass(frozen=True)
class MountainCar(_Car):
    action_space = spaces.Discrete(3)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array, Array]:
        state, arrived = self._drive(state, 0.001 * (action - 1), flag=0.5)
        return state, state, -jnp.ones(()), arrived


@dataclass(frozen=True)
class MountainCarContinuous(_Car):
    action_space = spaces.Box(-1.0, 1.0, (1,))

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array, Array]:
        state, arrived = self._drive(state, 0.0015 * jnp.clip(action[0], -1, 1), flag=0.45)
        return state, state, 100.0 * arrived - 0.1 * action[0] ** 2, arrived
