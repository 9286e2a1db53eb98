"""IQL's equations, and fitted Q evaluation, against numbers that are worked out by hand."""

import jax
import numpy as np
import pytest

from canter.algorithms.iql import advantage_weights, expectile_loss
from canter.learning.offline.fitted_q import Horizons, ValidationSteps, gains
from canter.native.matmul import PLAIN


def test_the_expectile_of_a_coin_is_its_level():
    # With outcomes 0 and 1, (1 - τ) m = τ (1 - m), so m = τ.
    outcomes = np.float32([0, 1])
    assert jax.grad(lambda value: expectile_loss(outcomes - value, 0.8))(0.8) == pytest.approx(
        0, abs=1e-6
    )
    assert expectile_loss(np.float32([-2, 1]), 0.8) == pytest.approx((0.2 * 4 + 0.8) / 2)


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_weights_do_not_depend_on_the_rewards_unit(unit):
    low, high = advantage_weights(np.float32([-unit, unit]), 2.0)
    assert (high / low, high + low) == pytest.approx((np.exp(4), 2), rel=1e-3)


def test_one_lucky_row_has_a_bounded_weight():
    weights = advantage_weights(np.float32([0] * 99 + [1]), 2.0)
    assert weights[-1] / weights[0] == pytest.approx(100, rel=1e-4)


@pytest.mark.slow
def test_a_gain_follows_the_steps_that_are_left():
    """A machine that works earns 1. Neglect breaks it for good. The policy never neglects it, so
    one neglect with h steps to go loses h - 1, and nothing else loses anything."""
    works, cares = np.float32(np.random.default_rng(0).integers(2, size=(2, 400, 1)))
    reward, ones = works[:, 0], np.ones(400, np.float32)
    data = ValidationSteps(works, works * cares, cares, ones[:, None], reward, ones)
    horizons = Horizons.of(reward, np.arange(400) % 8 == 7, ones < 0, 8)
    found = gains(data, ones, horizons, 1_500, PLAIN, np.random.default_rng(0))
    np.testing.assert_allclose(found, works * (1 - cares) * (horizons.steps - 1), atol=0.1)
