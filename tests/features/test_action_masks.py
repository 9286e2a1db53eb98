import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from support import UNIT, OneStep, train_to_solve

import canter

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_plots")]


class Auction(OneStep):
    """The higher the better, among the three bids of 30 that are allowed. Others are an error."""

    def __init__(self, in_observation):
        bids = spaces.MultiBinary(30)
        observations = spaces.Dict({"action_mask": bids}) if in_observation else UNIT
        super().__init__(observations, spaces.Discrete(30), self.pay)

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        self.mask = np.int8(self.np_random.permutation(30) < 3)
        given = {"action_mask": self.mask}
        self.observation = np.zeros(1) if self.observation_space is UNIT else given
        return self.observation, given if self.observation_space is UNIT else {}

    def pay(self, observation, action):
        assert self.mask[action]
        return (action - np.flatnonzero(self.mask)[-1]) / 10


@pytest.mark.parametrize(
    ("algo", "in_observation"), [("ppo", True), ("a2c", False), ("sac", False), ("dqn", False)]
)
def test_masks_hold_in_training_evaluation_and_export(algo, in_observation):
    run = train_to_solve(lambda: Auction(in_observation), algo, final_episodes=100, eval_every=1000)
    assert run.mean_return > -0.15  # A legal bid at random loses 0.78.
    session = onnxruntime.InferenceSession(canter.export(run.policy, "policy.onnx"))
    feed = {"observation.action_mask": np.eye(30, dtype=np.float32)}
    if not in_observation:
        feed = {"observation": np.zeros((30, 1), np.float32), "action_mask": feed.popitem()[1]}
    assert session.run(None, feed)[0].tolist() == list(range(30))
