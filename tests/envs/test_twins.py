"""Each JAX twin against the Gymnasium environment that it stands in for."""

import gymnasium
import jax
import numpy as np
import pytest
from scipy import stats

from canter.envs import twins
from canter.envs.source import find

CASES = [(id, {}) for id in twins.TWINS] + [
    ("CartPole-v1", {"sutton_barto_reward": True}),
    ("Pendulum-v1", {"g": 3.7}),
    ("MountainCar-v0", {"goal_velocity": 0.02}),
    ("MountainCarContinuous-v0", {"goal_velocity": 0.02}),
]


def energetic_action(env, observation, rng):
    """Mostly pushes along with the motion, which reaches the goals, walls and speed limits."""
    direction = np.sign(observation[-1]) if rng.random() < 0.85 else rng.uniform(-1, 1)
    space = env.action_space
    if isinstance(space, gymnasium.spaces.Discrete):
        return round((direction + 1) / 2 * (space.n - 1))
    return np.float32(1.2 * direction * space.high)


@pytest.mark.slow
@pytest.mark.parametrize(("id", "options"), CASES)
def test_step_for_step(id, options):
    real, twin = gymnasium.make(id, **options), twins.make_twin(find(id, options)).env
    assert twin.observation_space == real.observation_space
    assert twin.action_space == real.action_space
    rng, rows = np.random.default_rng(0), []
    observation, _ = real.reset(seed=0)
    for _ in range(3000):
        state = np.float32(real.unwrapped.state)
        action = energetic_action(real, observation, rng)
        observation, reward, terminated, truncated, _ = real.step(action)
        rows.append((state, action, observation, reward, terminated))
        if terminated or truncated:
            observation, _ = real.reset()
    states, actions, observations, rewards, ends = map(np.array, zip(*rows, strict=True))

    step = jax.jit(jax.vmap(twin.step, (0, 0, None)))
    _, own_observations, own_rewards, own_ends = step(states, actions, jax.random.key(0))
    np.testing.assert_allclose(own_observations, observations, rtol=1e-4, atol=2e-5)
    np.testing.assert_allclose(own_rewards, rewards, rtol=1e-4, atol=1e-4)
    assert (own_ends == ends).all()
    assert ends.any() == (id != "Pendulum-v1")


@pytest.mark.parametrize("id", twins.TWINS)
def test_its_own_state_carries_a_trajectory(id):
    real, twin = gymnasium.make(id), twins.make_twin(find(id)).env
    real.reset(seed=1)
    real.action_space.seed(1)
    state, step = np.float32(real.unwrapped.state), jax.jit(twin.step)
    for _ in range(10):
        action = real.action_space.sample()
        state, own, *_ = step(state, action, jax.random.key(0))
        np.testing.assert_allclose(own, real.step(action)[0], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("id", twins.TWINS)
def test_start_states(id):
    real, twin = gymnasium.make(id), twins.make_twin(find(id))
    expected = np.array([real.reset(seed=seed)[0] for seed in range(3000)])
    _, (own,) = jax.jit(twin.start)(jax.random.split(jax.random.key(0), 3000))
    for column, reference in zip(np.array(own).T, expected.T, strict=True):
        assert stats.ks_2samp(column, reference).statistic < 0.05
        assert np.ptp(column) == pytest.approx(np.ptp(reference), rel=0.02)
    assert twin.time_limit == real.spec.max_episode_steps


def test_the_time_limit_truncates_and_does_not_terminate():
    twin = twins.make_twin(find("Pendulum-v1", max_episode_steps=3))
    keys = jax.random.split(jax.random.key(0), 2)
    copies, _ = jax.jit(twin.start)(keys)
    step, results = jax.jit(twin.step), []
    for _ in range(3):
        copies, result = step(copies, (np.ones((2, 1), np.float32),), keys)
        results.append(result)
    assert [bool(each.truncated[0]) for each in results] == [False, False, True]
    assert not any(each.terminated.any() for each in results)
