import jax
import numpy as np
import pytest
from scipy import special
from support import make_algorithm

from canter.learning.critics import distributional
from canter.learning.critics.distributional import ATOMS, LAYERS
from canter.learning.replay.batches import Batch
from canter.policy.observations import Inputs

ROWS = 6


@pytest.fixture(scope="module")
def case():
    """Random critics and a batch whose next states lie far from its states."""
    rng, sac = np.random.default_rng(0), make_algorithm("sac", hidden=[4], critic_width=5)

    def normal(*shape):
        return np.float32(rng.normal(size=shape))

    critics = {name: normal(*part.shape) for name, part in sac.critics.init(rng).items()}
    now, after = Inputs(normal(ROWS, 1)), Inputs(3 + normal(ROWS, 1))
    ones = np.ones(ROWS, np.float32)
    return sac, critics, Batch(now, normal(ROWS, 1), ones, after, ones / 2, normal(ROWS, 2))


def probabilities(critics, name, pairs):
    """The critic in plain NumPy, normalised over all the pairs."""
    for layer in range(LAYERS):
        own = {part: critics[f"{name}.{layer}.{part}"] for part in ("direction", "gain", "shift")}
        pairs = pairs @ own["direction"]
        pairs = (pairs - pairs.mean(axis=0)) / np.sqrt(pairs.var(axis=0) + 1e-5)
        pairs = np.maximum(pairs * own["gain"] + own["shift"], 0)
    logits = pairs @ critics[f"{name}.atoms.weight"] + critics[f"{name}.atoms.bias"]
    return special.softmax(logits, axis=1)


def test_a_labels_mean_is_its_target_and_far_targets_stop_at_the_last_atoms():
    targets = np.float32([-4, -0.013, 0, 1.2345, 1e6])
    means = np.array(distributional.labels(targets)) @ ATOMS
    assert means[:4] == pytest.approx(targets[:4], abs=1e-4) and 4.9 < means[4] <= 5


def test_states_and_next_states_are_normalised_together(case):
    sac, critics, batch = case
    own, next_action, target = sac.critics, -batch.action, np.linspace(-2, 2, ROWS)
    pairs = np.block([[batch.inputs.vector, batch.action], [batch.next_inputs.vector, next_action]])
    expected = np.stack([probabilities(critics, name, pairs) for name in ("q1", "q2")])
    means, wanted = expected @ ATOMS, np.array(distributional.labels(target))

    later = jax.jit(own.next_values)(critics, batch, next_action)
    np.testing.assert_allclose(np.stack(later)[..., 0], means[:, ROWS:], atol=1e-3)
    loss, fit = jax.jit(own.loss)(critics, batch, target, next_action)
    errors, judges = fit.errors, own.for_actor(critics, None, fit)
    assert loss == pytest.approx(-(wanted * np.log(expected[:, :ROWS])).sum() / ROWS, rel=1e-3)
    np.testing.assert_allclose(errors, abs(means[:, :ROWS] - target).max(axis=0), atol=1e-3)
    # The actor's judges keep those statistics, whatever batch they are then shown.
    alone = jax.jit(own.values)(judges, Inputs(batch.inputs.vector[:1]), batch.action[:1])
    np.testing.assert_allclose(np.ravel(alone), means[:, 0], atol=1e-3)


def test_only_the_hidden_weights_are_brought_back_to_unit_length(case):
    sac, critics, _ = case
    trainable = sac.init(np.random.default_rng(0), 1).networks.critics.with_parameters(critics)
    for name, after in sac.critics.constrained(trainable).parameters.unpack().items():
        length = np.linalg.norm(critics[name], axis=0) if "direction" in name else 1
        np.testing.assert_allclose(after, critics[name] / length, rtol=1e-5)
