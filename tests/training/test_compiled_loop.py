from functools import partial

import jax
import numpy as np
import pytest
from support import make_algorithm

from canter.envs import twins
from canter.envs.source import find
from canter.policy.noise import Noise
from canter.training.trainers import compiled_loop

pytestmark = pytest.mark.slow


def two_rollouts(algo, color=0.0):
    env = twins.make_twin(find("Pendulum-v1", max_episode_steps=3))
    spaces = env.env.observation_space, env.env.action_space
    algorithm = make_algorithm(algo, *spaces, num_envs=500, rollout_steps=4)
    acting, noise = algorithm.acting(algorithm.init(np.random.default_rng(0), 500)), Noise(color, 1)
    collect = jax.jit(partial(compiled_loop.collect, env, noise, algorithm, acting))
    start = jax.jit(partial(compiled_loop.start, env, noise, algorithm.architecture, 500))
    collection = start(jax.random.PRNGKey(0))
    collection, first = collect(collection)
    collection, second = collect(collection)
    return collection, jax.tree.map(lambda *parts: np.concatenate(parts), first, second)


def test_episodes_run_on_across_rollouts_and_restart_afresh():
    collection, rollout = two_rollouts("ppo")
    (observation,), (reached,) = rollout.observation, rollout.next_observation
    assert rollout.truncated.all(axis=1).tolist() == [False, False, True] * 2 + [False] * 2
    assert ((observation[1:] == reached[:-1]).all(axis=2) == ~rollout.truncated[:-1]).all()
    assert len(np.unique(observation[::3].reshape(-1, 3), axis=0)) == 1500
    assert collection.episodes == 1000


@pytest.mark.parametrize(("color", "correlation"), [(0.0, 0), (2.0, 1)])
def test_noise_spans_rollouts(color, correlation):
    sample = two_rollouts("ppo", color)[1].sample[..., 0]
    assert np.corrcoef(sample[3], sample[4])[0, 1] == pytest.approx(correlation, abs=0.12)


def test_warm_up_is_uniform():
    sample = two_rollouts("td3")[1].sample
    assert np.histogram(sample, 4, (-1, 1))[0] == pytest.approx([1000] * 4, rel=0.1)
