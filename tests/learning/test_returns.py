import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from canter.collect.transitions import Transitions
from canter.learning.normalization import Moments, Normalizer, RootMeanSquare
from canter.learning.returns import (
    RealValue,
    generalized_advantages,
    next_values_sparingly,
    running_returns,
)

gae = jax.jit(generalized_advantages)


def column(*values):
    return np.array(values)[:, None]


@pytest.mark.parametrize(("terminated", "last_target"), [(False, 3.7), (True, 1.0)])
def test_a_time_limit_bootstraps_from_the_true_last_observation(terminated, last_target):
    value, reached = column(0.0, 1, 2), column(1.0, 2, 3)
    ends = column(False, False, terminated), column(False, False, True)
    advantage = gae(column(1.0, 1, 1), value, reached, *ends, 0.9, 0.95)
    assert (advantage + value)[-1, 0] == pytest.approx(last_target)


@pytest.mark.parametrize("by_truncation", [False, True])
def test_advantages_do_not_cross_episodes(by_truncation):
    zeros, ends = column(0.0, 0, 0), [column(False, True, False), column(False, False, False)]
    advantage = gae(
        column(1.0, 1, 100), zeros, zeros, *ends[:: -1 if by_truncation else 1], 0.9, 1.0
    )
    assert np.ravel(advantage) == pytest.approx([1.9, 1, 100])


@given(st.integers(0, 10**6), st.floats(0, 1), st.floats(0, 1))
def test_against_the_sum_in_the_paper(seed, gamma, gae_lambda):
    rng = np.random.default_rng(seed)
    reward, value, reached = rng.normal(size=(3, 7, 2))
    terminated, truncated = rng.random((2, 7, 2)) < 0.2
    expected = np.zeros((7, 2))
    for start, agent in np.ndindex(7, 2):
        for time in range(start, 7):
            at = time, agent
            delta = reward[at] + (0 if terminated[at] else gamma * reached[at]) - value[at]
            expected[start, agent] += (gamma * gae_lambda) ** (time - start) * delta
            if terminated[at] or truncated[at]:
                break
    advantage = gae(reward, value, reached, terminated, truncated, gamma, gae_lambda)
    np.testing.assert_allclose(advantage, expected, atol=1e-5)


def test_running_returns_carry_on_and_restart():
    carried, seen = running_returns(
        np.float32([2]), column(1.0, 1, 4), column(False, True, False), 0.5
    )
    assert np.ravel(seen).tolist() == [2, 2, 4] and carried.tolist() == [4]


def test_moments_merge_to_those_of_all_the_data():
    data = np.random.default_rng(0).normal([1000, 0, 7], [1, 1e-4, 0], (900, 3)).astype(np.float32)
    moments = Moments.empty(3)
    for part in np.split(data, [1, 10, 500]):
        moments = moments.add(part)
    assert moments.mean == pytest.approx(data.mean(axis=0, dtype=float), rel=1e-4)
    assert moments.variance == pytest.approx(data.var(axis=0, dtype=float), rel=1e-3)


@pytest.mark.parametrize(
    ("returns", "scale"),
    [([3, -4], 12.5**0.5), ([5, 5], 5), ([0, 0], 1), ([1e30, 1e30], 1e30), ([1e-30] * 2, 1e-30)],
)
def test_the_reward_scale_is_a_root_mean_square(returns, scale):
    normalizer = Normalizer({}, RootMeanSquare.empty().add(np.float32(returns)), None, None)
    assert normalizer.reward_scale() == pytest.approx(scale, abs=0, rel=1e-6)


def test_sparing_values_equal_the_full_ones_wherever_they_are_used():
    rng = np.random.default_rng(0)
    terminated, truncated = rng.random((2, 9, 3)) < 0.2
    observation, reached = rng.normal(size=(2, 9, 3, 1)).astype(np.float32)
    goes_on = ~(terminated | truncated)[:-1]
    reached[:-1][goes_on] = observation[1:][goes_on]
    rollout = Transitions(
        (observation,), None, None, reached[..., 0], (reached,), terminated, truncated
    )
    sparing = jax.jit(
        lambda *own: next_values_sparingly(lambda seen, _: seen[0][:, 0], *own, chunk=4)
    )
    next_value = sparing(rollout, observation.ravel())
    assert (next_value == reached.ravel())[~terminated.ravel()].all()


def test_the_real_value_is_the_mean_discounted_return_from_each_state():
    def measured(rewards, terminated):
        ends, never = np.arange(len(rewards))[:, None] == len(rewards) - 1, np.zeros((3, 1), bool)
        flags = (ends, never) if terminated else (never, ends)
        rollout = Transitions((), None, None, column(*rewards), (), *flags)
        return RealValue.empty(1).add(rollout, 0.5).mean()

    returns = [4 + 0.5 * 0 + 0.25 * 8, 0 + 0.5 * 8, 8]
    assert measured([4.0, 0, 8], terminated=True) == pytest.approx(np.mean(returns))
    assert measured([3.0, 3, 3], terminated=False) == pytest.approx(3 / (1 - 0.5))
