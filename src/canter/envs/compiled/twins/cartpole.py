"""CartPole (Barto, Sutton and Anderson 1983), with Gymnasium's constants."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from canter.envs.compiled.base import JaxEnvironment
from canter.policy.arrays import Array

GRAVITY = 9.8
POLE_MASS, TOTAL_MASS = 0.1, 1.1
HALF_LENGTH = 0.5
FORCE = 10.0
TIME_STEP = 0.02
POSITION_LIMIT, ANGLE_LIMIT = 2.4, math.radians(12)
_HIGH = np.array([2 * POSITION_LIMIT, np.inf, 2 * ANGLE_LIMIT, np.inf], np.float32)


@dataclass(frozen=True)
class CartPole(JaxEnvironment):
    """The state is the observation: position, velocity, angle, angular velocity."""

    sutton_barto_reward: bool = False

    observation_space = spaces.Box(-_HIGH, _HIGH)
    action_space = spaces.Discrete(2)

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05)
        return state, state

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array, Array]:
        _, velocity, angle, spin = state
        sine, cosine = jnp.sin(angle), jnp.cos(angle)
        lever = POLE_MASS * HALF_LENGTH / TOTAL_MASS
        push = jnp.where(action == 1, FORCE, -FORCE) / TOTAL_MASS + lever * spin**2 * sine
        angular_acceleration = (GRAVITY * sine - cosine * push) / (
            4 / 3 * HALF_LENGTH - lever * cosine**2
        )
        acceleration = push - lever * angular_acceleration * cosine
        state = state + TIME_STEP * jnp.stack([velocity, acceleration, spin, angular_acceleration])
        fallen = (jnp.abs(state[0]) > POSITION_LIMIT) | (jnp.abs(state[2]) > ANGLE_LIMIT)
        reward = jnp.where(fallen, -1.0, 0.0) if self.sutton_barto_reward else jnp.ones(())
        return state, state, reward, fallen
