"""Observations and rewards are scaled for learning, and reported as they came."""

import numpy as np
import pytest
from gymnasium import spaces
from support import UNIT, OneStep, read_csv, run_python, train_tiny, train_to_solve, weights_of

import canter

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_plots")]


def test_clipped_rewards_are_learned_and_true_ones_reported():
    run = train_to_solve(lambda: OneStep(UNIT, UNIT, lambda *_: 50), "ppo", clip_rewards=True)
    last = read_csv(run.run_dir / "metrics.csv")[-1]
    assert float(last["value"]) == pytest.approx(1, abs=0.05)
    assert run.mean_return == float(last["mean_return"]) == 50


def test_a_normalizer_goes_with_its_policy_into_a_process_without_jax():
    box = spaces.Box(999.0, 1001.0, (1,))

    def make():
        return OneStep(box, spaces.Box(-1.0, 1.0, (1,)), lambda seen, act: (seen - 1000) @ act)

    run = train_tiny(make, out="run", steps=3200, learning_rate=0.01)
    policy, before = run.policy, weights_of("run", "best")
    canter.evaluate(policy, make)
    np.testing.assert_equal(policy._weights, before)
    script = (
        "import sys, canter; policy = canter.load('run'); policy.reset();"
        "print(*(policy.act([x])[0] for x in (999.2, 1000.8)), 'jax' in sys.modules)"
    )
    low, high, imported_jax = run_python("-c", script).stdout.split()
    assert np.float32(low) == policy.act([999.2])[0] < -0.5 < 0.5 < float(high)
    assert imported_jax == "False"
