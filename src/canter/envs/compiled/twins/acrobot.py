"""The acrobot (Sutton and Barto 1998, section 11.3), with Gymnasium's constants."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from canter.envs.compiled.base import JaxEnvironment
from canter.envs.compiled.twins.pendulum import wrap_angle
from canter.policy.arrays import Array

GRAVITY = 9.8
TIME_STEP = 0.2
_SPIN_LIMITS = np.array([4 * np.pi, 9 * np.pi], np.float32)
_HIGH = np.array([1, 1, 1, 1, *_SPIN_LIMITS], np.float32)


@dataclass(frozen=True)
class Acrobot(JaxEnvironment):
    """The state is the angles of the shoulder and the elbow, then their velocities."""

    observation_space = spaces.Box(-_HIGH, _HIGH)
    action_space = spaces.Discrete(3)

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = jax.random.uniform(key, (4,), minval=-0.1, maxval=0.1)
        return state, _observe(state)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array, Array]:
        def stage(slope: Array, lead: Array) -> tuple[Array, Array]:
            slope = _slope(state + lead * TIME_STEP * slope, action - 1.0)
            return slope, slope

        # One classical Runge-Kutta step. As a loop, because XLA would fuse four written-out
        # stages into one expression that repeats each of them many times.
        _, slopes = jax.lax.scan(stage, jnp.zeros(4), jnp.array([0.0, 0.5, 0.5, 1.0]))
        state = state + TIME_STEP / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3])
        state = jnp.concat(
            [wrap_angle(state[:2]), jnp.clip(state[2:], -_SPIN_LIMITS, _SPIN_LIMITS)]
        )
        raised = -jnp.cos(state[0]) - jnp.cos(state[0] + state[1]) > 1.0
        return state, _observe(state), jnp.where(raised, 0.0, -1.0), raised


def _slope(state: Array, torque: Array) -> Array:
    """The state's derivative. Each link has mass, length and inertia 1, centred at 0.5."""
    shoulder, elbow, shoulder_spin, elbow_spin = state
    inertia, coupling = 3.5 + jnp.cos(elbow), 1.25 + 0.5 * jnp.cos(elbow)
    swing = 0.5 * jnp.sin(elbow)
    elbow_load = 0.5 * GRAVITY * jnp.sin(shoulder + elbow)
    shoulder_load = (
        1.5 * GRAVITY * jnp.sin(shoulder)
        + elbow_load
        - swing * elbow_spin * (elbow_spin + 2 * shoulder_spin)
    )
    elbow_acceleration = (
        torque + coupling / inertia * shoulder_load - swing * shoulder_spin**2 - elbow_load
    ) / (1.25 - coupling**2 / inertia)
    shoulder_acceleration = -(coupling * elbow_acceleration + shoulder_load) / inertia
    return jnp.stack([shoulder_spin, elbow_spin, shoulder_acceleration, elbow_acceleration])


def _observe(state: Array) -> Array:
    cosines, sines = jnp.cos(state[:2]), jnp.sin(state[:2])
    return jnp.stack([cosines[0], sines[0], cosines[1], sines[1], state[2], state[3]])
