"""The statistics are the same by every route, and outliers do not rule them."""

import jax
import numpy as np
import pytest
from gymnasium import spaces
from support import make_algorithm

from canter.collect.rollouts import RolloutQueue
from canter.collect.transitions import Experience, Transitions
from canter.learning.normalization import Normalizer, statistics_of
from canter.learning.outliers import Ranges
from canter.learning.returns import RealValue

PAIR = spaces.Box(-np.inf, np.inf, (2,))
add = jax.jit(Normalizer.add, static_argnums=(1, 2))
screen = jax.jit(Ranges.screen, static_argnums=(1, 2))


def experience(observation, reward, ended=None):
    """Four agents take turns."""
    observation, count = np.float32(observation), len(reward)
    never = np.zeros(count, bool)
    flags = never if ended is None else ended, never
    transitions = Transitions((observation,), never, None, reward, (observation,), *flags)
    return Experience(np.arange(count) % 4, transitions, never)


def screened(ranges, reader, settings, rollout):
    """Compiled, in NumPy, and skipped where the ranges hold the rollout: all must agree."""
    ranges = jax.tree.map(np.asarray, ranges)
    compiled = screen(ranges, reader, settings, rollout)
    with np.errstate(over="ignore"):
        plain = ranges.screen(reader, settings, rollout)
    for one, other in zip(*map(jax.tree.leaves, (compiled, plain)), strict=True):
        assert one.dtype == other.dtype and np.array_equal(one, other)
    if ranges.hold(reader, rollout):
        after, same = plain
        assert not any(own.latest.is_found for own in (after.rewards, *after.observations.values()))
        bounds = [
            [own[:3] for own in (r.rewards, *r.observations.values())] for r in (ranges, after)
        ]
        assert jax.tree.all(jax.tree.map(np.array_equal, (bounds[0], rollout), (bounds[1], same)))
    return plain


def learn_from(steps, shape=(16, 4), space=PAIR, **settings):
    """The last normaliser, the rollouts as it passed them on, and each one's outliers."""
    algorithm = make_algorithm("a2c", space, num_envs=4, **settings)
    reader, dense = algorithm.architecture.observations, shape[1] > 1
    normalizer = Normalizer.empty(reader, algorithm.settings, 4 if dense else 64)
    rollouts, found = [], []
    for rollout in RolloutQueue(shape, dense).add(steps):
        ranges, rollout = screened(normalizer.ranges, reader, algorithm.settings, rollout)
        normalizer = normalizer._replace(ranges=ranges)
        normalizer, rollout = add(normalizer, reader, algorithm.settings, rollout)
        rollouts.append(rollout)
        in_rewards, in_leaves = normalizer.ranges.latest
        found += [float(own.value) for own in (in_rewards, *in_leaves.values()) if own.is_found]
    return normalizer, jax.tree.map(lambda *parts: np.concatenate(parts), *rollouts), found


def ordinary(count=640):
    rng = np.random.default_rng(0)
    return rng.normal([100, 0], [1, 0.01], (count, 2)), rng.integers(2, size=count).astype(float)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(16, 4), (64, 1), (5, 1), (1, 1)])
def test_returns_carry_on_across_the_edges_of_rollouts(shape):
    (observation, reward), ended = ordinary(), np.random.default_rng(1).random(640) < 0.02
    running, weights, squares, total, states = [0] * 4, [0] * 4, 0, 0, 0
    for row in range(640):
        agent = row % 4
        running[agent] = 0.99 * running[agent] + reward[row]
        weights[agent] = 0.99 * weights[agent] + 1
        squares += running[agent] ** 2
        total += weights[agent] * reward[row]
        states += weights[agent] * (1 if ended[row] else 0.01)
        if ended[row]:
            running[agent] = weights[agent] = 0

    steps = experience(observation, reward, ended)
    normalizer, _, _ = learn_from(steps, shape)
    assert normalizer.reward_scale() == pytest.approx((squares / 640) ** 0.5, rel=1e-4)
    real, step = RealValue.empty(4), jax.jit(RealValue.add, static_argnums=(2, 3))
    for rollout in RolloutQueue(shape, dense=shape[1] > 1).add(steps):
        real = step(real, rollout, 0.99, 10**12)
    assert real.mean() == pytest.approx(total / states, rel=1e-4)


@pytest.mark.parametrize("value", [1e6, -1e12, 3.4e38])
@pytest.mark.parametrize("rows", [[0], [300], [32, 33, 34, 35], range(7, 640, 20)])
def test_wild_observations_stay_out_of_the_statistics(value, rows):
    clean, reward = ordinary()
    observation = clean.copy()
    observation[rows, 1] = value
    normalizer, seen, found = learn_from(experience(observation, reward))
    moments = normalizer.observations["observation"]
    assert np.sqrt(moments.variance) == pytest.approx(clean.std(axis=0), rel=0.3)
    assert found[0] == pytest.approx(value)
    assert (seen.observation[0].reshape(-1, 2) == np.float32(observation)).all()


@pytest.mark.slow
def test_without_normalising_a_wild_observation_is_limited_to_the_range():
    observation, reward = ordinary()
    observation[300, 1] = 1e6
    _, seen, found = learn_from(experience(observation, reward), normalize_observations=False)
    for leaves in (seen.observation, seen.next_observation):
        is_changed = leaves[0].reshape(-1, 2) != np.float32(observation)
        assert np.argwhere(is_changed).tolist() == [[300, 1]] and leaves[0][..., 1].max() < 0.05
    assert found == [1e6]


@pytest.mark.slow
def test_a_wild_pixel_stays_out_of_an_images_statistics():
    pictures = np.random.default_rng(0).random((128, 16, 16))
    pictures[70, 3, 3] = 1e9
    steps, space = experience(pictures, np.ones(128)), spaces.Box(0, 1, (16, 16))
    normalizer, _, found = learn_from(steps, space=space)
    assert normalizer.observations["image0"].variance == pytest.approx(1 / 12, rel=0.05)
    assert found == [1e9]


@pytest.mark.parametrize("value", [-1e10, 1e5, 3e38])
@pytest.mark.parametrize("rows", [[0], [300], [32, 33, 34, 35]])
@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("unit", [1, 2**-13])
def test_a_wild_reward_is_limited_to_a_hundred_ordinary_ones(value, rows, is_sparse, unit):
    observation, reward = ordinary()
    reward, value = reward * unit, value * (1 if is_sparse else unit)
    reward[: 400 * is_sparse] = 0
    reward[rows] = value
    _, seen, found = learn_from(experience(observation, reward))
    limit = 1 if is_sparse else 100 * unit
    assert seen.reward.ravel().tolist() == reward.clip(-limit, limit).tolist()
    assert found == [pytest.approx(value)]


@pytest.mark.parametrize(("size", "in_the_end"), [(1e5, 1e5), (1e10, 256)])
def test_large_rewards_that_keep_coming_count_in_full_within_reason(size, in_the_end):
    observation, reward = ordinary(2560)
    reward[63::64] = size
    _, seen, _ = learn_from(experience(observation, reward))
    # From the second on, each counts as four times the 64 rewards of 1 that it comes after.
    assert seen.reward.ravel()[63::64].tolist() == [100] + [256] * 19 + [in_the_end] * 20


@pytest.mark.parametrize(
    "feature",
    [
        pytest.param(np.arange(2560) % 900 == 899, id="a rare flag"),
        pytest.param(1.01 ** np.arange(2560), id="steady growth"),
        pytest.param(1e9 + 1e3 * (np.arange(2560) % 7), id="a large offset"),
        pytest.param(1e-9 * (np.arange(2560) % 7), id="a tiny scale"),
    ],
)
@pytest.mark.parametrize(
    "rewards", [(-0.001, 500), (0.002, -10), (0, 100), (1e-30, 1e-29), (1e30, 2e30)]
)
def test_what_tasks_really_have_is_no_outlier(feature, rewards):
    observation, _ = ordinary(2560)
    observation[:, 1] = feature
    reward = np.where(np.arange(2560) % 500 == 499, rewards[1], rewards[0])
    normalizer, seen, found = learn_from(experience(observation, reward))
    assert not found and (seen.reward.ravel() == np.float32(reward)).all()
    variance = np.float32(observation).var(axis=0, dtype=float)
    assert normalizer.observations["observation"].variance == pytest.approx(variance, 1e-2, 0)


def test_a_number_that_moves_for_good_is_followed():
    observation, reward = ordinary(2560)
    observation[640:, 1] += 1e7
    normalizer, _, _ = learn_from(experience(observation, reward))
    assert normalizer.observations["observation"].mean[1] == pytest.approx(0.75e7, rel=0.05)


@pytest.mark.slow
def test_a_sparse_number_is_scaled_by_its_rare_values_and_a_dense_one_as_ever():
    observation, reward = ordinary()
    observation[:, 1] = np.tile([30, -30] + [0] * 62, 10)
    normalizer, _, _ = learn_from(experience(observation, reward))
    expected = [1 / observation[:, 0].std(), 1 / 30]
    assert np.array(normalizer.weights()["observation.scale"]) == pytest.approx(expected, rel=0.02)


def test_bounded_returns_stay_within_half_the_limit_however_rare_the_reward():
    sac = make_algorithm("sac", PAIR, num_envs=4)
    reader, reward = sac.architecture.observations, np.float32(np.arange(640) == 7) * 3
    (rollout,) = RolloutQueue((160, 4), True).add(experience(ordinary()[0], reward, reward > 0))
    normalizer, _ = add(Normalizer.empty(reader, sac.settings, 4), reader, sac.settings, rollout)
    assert 3 / normalizer.reward_scale() == pytest.approx(2.5)


def test_one_spike_among_recorded_steps_leaves_the_other_changes_visible():
    reader = make_algorithm("ppo", spaces.Box(-np.inf, np.inf, (2,))).architecture.observations
    seen = np.stack([np.resize([-1, 1], 900), np.arange(900) == 7], axis=1).astype(np.float32)
    clean = statistics_of(reader, (seen,))["observation.scale"]
    seen[5, 0] = 1e6  # It counts as 21: ten widths of 2 beyond the others.
    scale = statistics_of(reader, (seen,))["observation.scale"]
    assert scale == pytest.approx([((899 + 21**2) / 900) ** -0.5, clean[1]], rel=1e-2)
