"""The check for drift, in a process whose returns can be worked out by hand."""

import numpy as np
import pytest

from canter.collect.transitions import Demonstrations, Transitions
from canter.learning.offline.rehearsal import drifts
from canter.policy.architecture import Architecture
from canter.policy.blocks.dense import orthogonal
from canter.policy.spaces import Leaf

LINE = Leaf("box", (1,), "float32", (-1.0,), (1.0,))
ARCHITECTURE = Architecture(
    LINE, LINE, head="free_std", hidden=(), activation="tanh", normalize_observations=False
)
EPISODES, LENGTH = 40, 10


def logs():
    """An action moves a cart by a tenth of itself. The reward is where the cart was, so a push
    pays only later. The logged pushes are random, with a mean of 0.3."""
    pushes = np.random.default_rng(0).uniform(-0.4, 1, (EPISODES, LENGTH))
    after = 0.1 * pushes.cumsum(axis=1)
    now, push, after = (
        np.float32(own).reshape(-1, 1) for own in (after - 0.1 * pushes, pushes, after)
    )
    is_last = np.arange(len(now)) % LENGTH == LENGTH - 1
    steps = Transitions((now,), push, None, now[:, 0], (after,), np.zeros_like(is_last), is_last)
    return Demonstrations(steps, np.ones_like(is_last))


def always(push):
    """The weights of a policy that earns 0.1 × push × (0 + 1 + ... + 9) = 4.5 × push."""
    weights = ARCHITECTURE.init(np.random.default_rng(0), orthogonal(0.0), orthogonal(0.0))
    return {
        name: np.full_like(own, push) if name.endswith("bias") else own
        for name, own in weights.items()
    }


@pytest.mark.parametrize(
    ("policy", "clone", "expected"),
    [
        (0.0, 0.3, True),
        (0.6, 0.3, False),
        (0.3, 0.3, False),
        (0.3, 0.8, False),  # This clone earns 3.6 and the logs 1.35, so the model is not believed.
    ],
)
def test_a_policy_drifts_if_it_loses_to_a_clone_that_earns_what_the_logs_did(
    policy, clone, expected
):
    rng = np.random.default_rng(0)
    assert drifts(ARCHITECTURE, logs(), always(policy), always(clone), 150, rng) == expected
