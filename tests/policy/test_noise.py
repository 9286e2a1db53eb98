import numpy as np
import pytest
from scipy import signal, stats

from canter.policy.noise import Noise, to_uniform


def draw(color, steps=4096, agents=64):
    noise, rng = Noise(color, 2), np.random.default_rng(0)
    state, *innovations = rng.standard_normal((steps + 1, agents, *noise.state_shape))
    values = []
    for innovation in innovations:
        state, value = noise.advance(state, innovation)
        values.append(value)
    return np.array(values)


@pytest.mark.parametrize("color", [0, 0.5, 1, 2])
def test_the_spectrum_has_the_asked_slope(color):
    frequency, power = signal.welch(draw(color), nperseg=1024, axis=0)
    band = (frequency > 1 / 300) & (frequency < 1 / 8)
    slope = np.polyfit(np.log(frequency[band]), np.log(power.mean(axis=(1, 2))[band]), 1)[0]
    assert slope == pytest.approx(-color, abs=0.1)


@pytest.mark.parametrize("color", [0, 1, 2])
def test_every_step_is_standard_normal_and_dimensions_are_independent(color):
    values = draw(color, steps=50, agents=10_000)
    for step in (0, 49):
        assert stats.kstest(values[step].ravel(), "norm").statistic < 0.015
        assert abs(np.corrcoef(values[step].T)[0, 1]) < 0.04


def test_to_uniform_follows_the_normal_distribution_function():
    normal = np.linspace(-6, 6, 1001)
    assert to_uniform(normal) == pytest.approx(2 * stats.norm.cdf(normal) - 1, abs=4e-4)
