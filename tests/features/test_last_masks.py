import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support import UNIT, train_to_solve

import canter


class CutShort(gymnasium.Env):
    """Only the second action is allowed, and pays 1. An episode's last mask allows nothing."""

    observation_space, action_space = UNIT, spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {"action_mask": [0, 1, 0]}

    def step(self, action):
        return np.zeros(1, np.float32), 1.0, False, True, {"action_mask": [0, 0, 0]}


@pytest.mark.slow
@pytest.mark.usefixtures("no_plots")
@pytest.mark.parametrize("algo", ["dqn", "sac"])
def test_a_truncation_has_its_value_though_its_mask_allows_nothing(algo):
    run = train_to_solve(CutShort, algo, gamma=0.5, tau=0.1)
    value = canter.load(run.run_dir, "last").value([0.0], mask=[0, 1, 0])
    assert value == pytest.approx(1 / (1 - 0.5), abs=0.1)
