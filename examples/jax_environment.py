"""An environment written in JAX, which trains inside one compiled loop."""

import jax
import jax.numpy as jnp
from gymnasium import spaces

import canter


class Homing(canter.JaxEnvironment):
    """Steer a point to the origin, in a gusty wind."""

    observation_space = spaces.Box(-jnp.inf, jnp.inf, (2,))
    action_space = spaces.Box(-0.2, 0.2, (2,))
    max_episode_steps = 50

    def reset(self, key):
        position = jax.random.uniform(key, (2,), minval=-1.0)
        return position, position

    def step(self, state, action, key):
        position = state + action + 0.01 * jax.random.normal(key, (2,))
        distance = jnp.linalg.norm(position)
        return position, position, -distance, distance < 0.1


if __name__ == "__main__":
    print(canter.train(Homing, steps=30_000))
