"""Tasks as people wrap, vectorise and configure them: each is read rightly, or refused."""

from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import SyncVectorEnv, VectorEnv
from support import TINY, UNIT, Counter, Crowd, OneStep, random_policy, same_weights, train_tiny

import canter
from canter import CanterError
from canter.algorithms.cloning import validation_rows
from canter.envs.adapters.gymnasium import time_limit_of
from canter.envs.source import find

pytestmark = pytest.mark.usefixtures("no_plots")


class Telling(Counter):
    """Its `info` is that of `tell(step)`."""

    action_space = spaces.Discrete(3)

    def __init__(self, tell):
        super().__init__(length=8)
        self.tell = tell

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], self.tell(0)

    def step(self, action):
        return *super().step(action)[:4], self.tell(int(self.buffer[0]))


class ResetsAtOnce(VectorEnv):
    num_envs, single_observation_space, single_action_space = 1, UNIT, UNIT

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros((1, 1), np.float32), {}

    def step(self, actions):
        self.steps += 1
        return np.zeros((1, 1), np.float32), [1.0], [self.steps % 3 == 0], [False], {}


def reverse(action):
    return 2 - action


def masked():
    return Telling(lambda _: {"action_mask": np.int8([1, 0, 0])})


def costing(first):
    copies = [
        partial(Telling, lambda step: {"cost": first(step)}),
        partial(Telling, lambda _: {"cost": 0.5}),
    ]
    return SyncVectorEnv(copies, autoreset_mode="SameStep")


REFUSED = {
    "renumbers": lambda: wrappers.TransformAction(masked(), reverse, spaces.Discrete(3)),
    "TransformAction renumbers": lambda: wrappers.vector.TransformAction(
        SyncVectorEnv([masked]), reverse
    ),
    "only the last info": lambda: wrappers.MaxAndSkipObservation(Telling(lambda _: {"cost": 1.0})),
    "as a whole number": lambda: costing(lambda _: 0),
    "rounds the others": lambda: costing(lambda step: 0 if step == 8 else 0.5),
    "hides the actions' bounds": lambda: wrappers.ClipAction(
        OneStep(UNIT, spaces.Box(0, 100, (1,)), max)
    ),
    "Say when it resets": ResetsAtOnce,
    "clips rewards": lambda: gymnasium.make_vec("ale_py:ALE/Pong-v5"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_would_be_misread_is_refused(message):
    has_costs = message in ("only the last info", "as a whole number", "rounds the others")
    with pytest.raises(CanterError, match=message):
        canter.train(REFUSED[message], steps=64, **{"cost_limit": 1} if has_costs else {})


def test_a_wrapper_that_renumbers_its_masks_too_is_accepted():
    class Reversed(wrappers.TransformAction):
        def reset(self, **arguments):
            return super().reset(**arguments)[0], {"action_mask": np.int8([0, 0, 1])}

        def step(self, action):
            return *super().step(action)[:4], {"action_mask": np.int8([0, 0, 1])}

    assert canter.check(lambda: Reversed(masked(), reverse, spaces.Discrete(3))).can_train


def test_clip_action_is_accepted_where_the_bounds_are_about_one():
    assert canter.check(lambda: wrappers.ClipAction(gymnasium.make("Pendulum-v1"))).can_train


def test_evaluate_refuses_statistics_that_training_did_not_have(trained_run):
    with pytest.raises(CanterError, match="NormalizeObservation"):
        canter.evaluate(
            trained_run.policy, wrappers.NormalizeObservation(gymnasium.make("CartPole-v1"))
        )


def test_each_copy_gets_its_options_whole():
    def make(config):
        return OneStep(UNIT, UNIT, partial(lambda pay, *_: pay, config.pop("pay", 0)))

    run = train_tiny(make, env_option=(options := {"config": {"pay": 7}}), steps=32)
    assert run.mean_return == run.metrics["mean_return"][-1] == 7
    assert (
        options == {"config": {"pay": 7}} and "pay: 7" in (run.run_dir / "config.yaml").read_text()
    )


def test_atari_options_are_heeded_or_refused():
    assert time_limit_of(find("ALE/Pong-v5", {"max_num_frames_per_episode": 800}).make()) == 200
    for options in ({"obs_type": "rgb"}, {"continuous": True}, {"frameskip": [2, 5]}):
        with pytest.raises(CanterError, match="standard preprocessing"):
            find("ALE/Pong-v5", options).make()


def test_a_resumed_run_scores_its_best_policy_on_the_data_of_today():
    def make():
        prices = np.loadtxt("prices.txt")
        return OneStep(UNIT, spaces.Discrete(2), lambda _, action: prices[action])

    np.savetxt("prices.txt", [10, 0])
    canter.train(make, steps=128, eval_every=64, learning_rate=0.03, out="run", **TINY)
    np.savetxt("prices.txt", [0, 1])
    assert canter.resume("run", env=make, steps=1_280).mean_return == 1


def test_one_long_session_is_never_held_out_whole():
    is_first = np.arange(200) <= 100  # A hundred episodes of one step, and then one of a hundred.
    for seed in range(50):
        assert validation_rows(is_first, 0.1, np.random.default_rng(seed)).sum() == 20


def test_two_keys_with_one_name_are_not_recorded_as_one():
    space = spaces.Dict({"arm.x": UNIT, "arm": spaces.Dict(x=UNIT)})
    policy = train_tiny(make := partial(OneStep, space, UNIT, lambda *_: 0), steps=32).policy
    with pytest.raises(CanterError, match=r"both be saved as observations\.arm\.x"):
        canter.evaluate(policy, make, episodes=1, record="shown.npz")


def test_a_clone_that_was_killed_before_it_saved_starts_again():
    np.savez("shown.npz", observations=np.zeros((20, 1)), actions=np.zeros((20, 1)))
    clone = partial(canter.imitate, Counter, "shown.npz", hidden=[8], out="run")
    next(clone().run_dir.glob("policies/*/best.safetensors")).unlink()
    with pytest.raises(CanterError, match="Give its command again"):
        canter.resume("run")
    assert clone().mean_return == 3 and not Path("run/replaced").exists()


def test_an_agent_that_rests_without_an_observation_is_not_taken_to_have_ended():
    class Resting(Crowd):
        def step(self, actions):
            seen, *rest = super().step(actions)
            return {name: own for name, own in seen.items() if name != "walker_1"}, *rest

    assert "'walker_1' is in `agents`, but has no observation" in canter.check(Resting).errors[0]


def test_bytes_for_a_picture_of_floats_are_pointed_out():
    class Raw(OneStep):
        def reset(self, **arguments):
            return np.uint8(100 + 100 * super().reset(**arguments)[0]), {}

    policy = random_policy(picture := spaces.Box(0, 1, (6, 6, 3)), UNIT)
    with pytest.warns(UserWarning, match="holds 51, far outside"):
        policy.act(np.full((6, 6, 3), 51, np.uint8))
    with pytest.warns(UserWarning, match="far outside"):
        canter.evaluate(policy, lambda: Raw(picture, UNIT, lambda *_: 0), episodes=1)


def test_a_rival_that_samples_the_action_space_repeats_with_the_seed():
    def make():
        env = OneStep(UNIT, spaces.Discrete(9), lambda *_: env.action_space.sample())
        return env

    first, second = (train_tiny(make, steps=64) for _ in range(2))
    assert same_weights(first.run_dir, second.run_dir)


def test_a_space_of_the_class_repeats_with_the_seed_too():
    class Dice(gymnasium.Env):
        observation_space, action_space = UNIT, spaces.Discrete(9)

        def reset(self, *, seed=None, options=None):
            return np.zeros(1, np.float32), {}

        def step(self, action):
            return np.zeros(1, np.float32), float(self.action_space.sample()), True, False, {}

    first, second = (train_tiny(Dice, steps=64) for _ in range(2))
    assert same_weights(first.run_dir, second.run_dir)


@pytest.mark.parametrize(("bound", "is_doubted"), [(1e9, True), (1e3, False), (np.inf, False)])
def test_huge_bounds_on_actions_are_doubted(bound, is_doubted):
    found = canter.check(lambda: OneStep(UNIT, spaces.Box(-bound, bound, (1,)), lambda *_: 0))
    assert any("stand for no limit" in own for own in found.warnings) == is_doubted
