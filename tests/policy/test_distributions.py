import numpy as np
import pytest
from scipy import integrate, special, stats

from canter.policy.distributions import Distribution


def rows(*values):
    return np.array([values], np.float32)


FIRST = Distribution(rows(0.5, -1), np.log(rows(2, 0.5)), (rows(0, 1, 2), rows(1, -1)))
SECOND = Distribution(rows(0, -0.5), np.log(rows(1, 0.7)), (rows(1, 1, 0), rows(0, 0)))


def test_log_probability_against_scipy():
    expected = (
        stats.norm(0.5, 2).logpdf(1.5)
        + stats.norm(-1, 0.5).logpdf(0)
        + special.log_softmax([0, 1, 2])[2]
        + special.log_softmax([1, -1])[1]
    )
    assert FIRST.log_probability(rows(1.5, 0, 2, 1)) == pytest.approx([expected], rel=1e-5)


def test_entropy_against_scipy():
    expected = stats.norm(0, [2, 0.5]).entropy().sum()
    expected += sum(stats.entropy(special.softmax(logits)) for logits in ([0, 1, 2], [1, -1]))
    assert FIRST.entropy() == pytest.approx([expected], rel=1e-5)


def test_kl_divergence_against_numerical_integration():
    def gaussian(p, q):
        return integrate.quad(lambda x: p.pdf(x) * (p.logpdf(x) - q.logpdf(x)), -30, 30)[0]

    expected = (
        gaussian(stats.norm(0.5, 2), stats.norm(0, 1))
        + gaussian(stats.norm(-1, 0.5), stats.norm(-0.5, 0.7))
        + stats.entropy(special.softmax([0, 1, 2]), special.softmax([1, 1, 0]))
        + stats.entropy(special.softmax([1, -1]), [0.5, 0.5])
    )
    assert FIRST.kl_divergence(SECOND) == pytest.approx([expected], rel=1e-5)
    assert FIRST.kl_divergence(FIRST) == [0]


def test_samples_follow_the_distribution():
    samples = FIRST.sample(np.random.default_rng(0).standard_normal((100_000, 12), np.float32))
    assert samples[:, :2].mean(axis=0) == pytest.approx([0.5, -1], abs=0.02)
    assert samples[:, :2].std(axis=0) == pytest.approx([2, 0.5], rel=0.01)
    for column, logits in ((2, [0, 1, 2]), (3, [1, -1])):
        shares = np.bincount(samples[:, column].astype(int)) / len(samples)
        assert shares == pytest.approx(special.softmax(logits), abs=0.005)
    assert np.abs(np.corrcoef(samples.T) - np.eye(4)).max() < 0.015


def test_mode():
    assert FIRST.mode().tolist() == [[0.5, -1, 2, 0]]
