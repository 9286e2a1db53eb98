"""The pendulum swing-up, with Gymnasium's constants: a rod of mass 1 and length 1."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from canter.envs.compiled.base import JaxEnvironment
from canter.policy.arrays import Array

SPIN_LIMIT, TORQUE_LIMIT = 8.0, 2.0
TIME_STEP = 0.05
_HIGH = np.array([1, 1, SPIN_LIMIT], np.float32)


def wrap_angle(angle: Array) -> Array:
    """The same angle within ±π."""
    return angle - 2 * jnp.pi * jnp.round(angle / (2 * jnp.pi))


@dataclass(frozen=True)
class Pendulum(JaxEnvironment):
    """The state is the angle from upright and the angular velocity."""

    g: float = 10.0

    observation_space = spaces.Box(-_HIGH, _HIGH)
    action_space = spaces.Box(-TORQUE_LIMIT, TORQUE_LIMIT, (1,))

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = jax.random.uniform(key, (2,), minval=-1.0) * jnp.array([jnp.pi, 1.0])
        return state, _observe(state)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array, Array]:
        angle, spin = state
        torque = jnp.clip(action[0], -TORQUE_LIMIT, TORQUE_LIMIT)
        cost = wrap_angle(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        # The rod's moment of inertia is 1/3, and gravity pulls at half its length.
        spin += 3 * (0.5 * self.g * jnp.sin(angle) + torque) * TIME_STEP
        spin = jnp.clip(spin, -SPIN_LIMIT, SPIN_LIMIT)
        # Wrapped, or float32 would lose the angle's precision over many turns.
        state = jnp.stack([wrap_angle(angle + spin * TIME_STEP), spin])
        return state, _observe(state), -cost, jnp.zeros((), bool)


def _observe(state: Array) -> Array:
    return jnp.stack([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])
