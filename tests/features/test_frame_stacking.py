import jax
import jax.numpy as jnp
import pytest
from gymnasium import spaces
from support import train_to_solve

import canter

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_plots")]


class Remember(canter.JaxEnvironment):
    """A picture is bright or dark at first, then blank, and only then is the answer paid."""

    observation_space = spaces.Box(0, 1, (5, 5))
    action_space = spaces.Discrete(2)

    def reset(self, key):
        coin = jax.random.bernoulli(key)
        return (coin, jnp.zeros((), bool)), jnp.full((5, 5), 0.5 + 0.5 * coin)

    def step(self, state, action, key):
        coin, second = state
        return (
            (coin, jnp.ones((), bool)),
            jnp.zeros((5, 5)),
            1.0 * (second & (action == coin)),
            second,
        )


@pytest.mark.parametrize(("algo", "backend"), [("sac", "compiled"), ("ppo", "gymnasium")])
def test_frame_stacking_gives_a_memory(algo, backend):
    run = train_to_solve(
        Remember, algo, frame_stack=2, env_backend=backend, steps=1500, learning_rate=1e-3
    )
    assert run.mean_return == 1
