"""Wrappers that would put masks or goals out of step with the environment."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import StickyAction, TransformAction, TransformObservation
from support import UNIT, Counter, OneStep, random_policy

import canter
from canter.config.config import build_config, read_settings
from canter.envs.adapters.wrappers import check_wrappers

HER = build_config({}, read_settings({"algo": "td3", "her": True}))
GOALS = spaces.Dict(achieved_goal=UNIT, desired_goal=UNIT, other=UNIT)


def test_masked_actions_must_keep_their_numbers():
    env = OneStep(UNIT, spaces.Discrete(3), None)
    turned = TransformAction(env, lambda action: (action + 1) % 3, env.action_space)
    check_wrappers(turned, HER)
    env.action_masks = lambda: [1, 1, 0]
    with pytest.raises(canter.CanterError, match="TransformAction renumbers the actions"):
        check_wrappers(turned, HER)
    check_wrappers(StickyAction(env, 0.5), HER)
    turned.action_masks = lambda: [1, 0, 1]
    check_wrappers(turned, HER)


def test_hindsight_s_goals_must_keep_their_units():
    def halving(key):
        return TransformObservation(env, lambda seen: seen | {key: seen[key] / 2}, GOALS)

    env = OneStep(GOALS, UNIT, None)
    env.compute_reward = lambda achieved, desired, info: 0
    check_wrappers(halving("other"), HER)
    check_wrappers(halving("desired_goal"), build_config({}, {}))
    with pytest.raises(canter.CanterError, match="TransformObservation changes the goals"):
        check_wrappers(halving("desired_goal"), HER)


class OneMove(gymnasium.Wrapper):
    """The observation holds the mask, which allows one action at a time."""

    observation_space = spaces.Dict(action_mask=spaces.MultiBinary(2))
    action_space = spaces.Discrete(2)

    def seen(self, count):
        self.legal = int(count[0]) % 2
        return {"action_mask": np.eye(2, dtype=np.int8)[self.legal]}

    def reset(self, **arguments):
        return self.seen(self.env.reset(**arguments)[0]), {}

    def step(self, action):
        assert action == self.legal
        count, *rest = self.env.step(action)
        return self.seen(count), *rest


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_copy_that_waits_for_the_others_makes_only_legal_moves(mode):
    lengths = iter([2, 7])
    env = SyncVectorEnv([lambda: OneMove(Counter(next(lengths)))] * 2, autoreset_mode=mode)
    policy = random_policy(OneMove.observation_space, OneMove.action_space)
    assert sorted(canter.evaluate(policy, env, episodes=2).returns) == [2, 7]


def test_hindsight_s_goals_must_not_be_flattened_either():
    env = OneStep(spaces.Dict(dict.fromkeys(GOALS, spaces.Dict(arm=UNIT))), UNIT, None)
    env.compute_reward = lambda achieved, desired, info: 0
    flat = TransformObservation(env, lambda seen: {key: seen[key]["arm"] for key in seen}, GOALS)
    with pytest.raises(canter.CanterError, match="TransformObservation changes the goals"):
        check_wrappers(flat, HER)
