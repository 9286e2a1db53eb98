"""The policy that a run hands over: how it acts, and which one is the best."""

import json
import os
import pickle
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from support import UNIT, Counter, OneStep, random_policy, run_command, train_tiny, weights_of

import canter
from canter.evaluation.comparing import Comparison
from canter.training.recording.rare_losses import RareLosses

pytestmark = pytest.mark.usefixtures("no_plots")
DOORS = {"hidden": [8], "num_envs": 2, "rollout_steps": 16, "learning_rate": 0.01, "quiet": True}


class TwoDoors(gymnasium.Env):
    """One door of two opens, and nothing shows which. Trying the same one again never helps, so
    the likeliest action gets out of half the episodes, and a coin gets out in two steps."""

    observation_space, action_space = spaces.Box(0.0, 100.0, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.door = self.np_random.integers(2)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), -1.0, bool(action == self.door), False, {}


class Lever(TwoDoors):
    """One step, which pays `prize` for the action `right`."""

    def __init__(self, right=0, prize=1.0):
        self.right, self.prize = right, prize

    def change(self, right, prize):
        self.right, self.prize = right, prize

    def look(self):
        return self.right

    def step(self, action):
        return np.zeros(1, np.float32), self.prize * (action == self.right), True, False, {}


@pytest.fixture(scope="module")
def doors(in_shared_folder):
    with in_shared_folder() as folder:
        yield canter.train(TwoDoors, steps=640, max_episode_steps=50, out=folder / "run", **DOORS)


@pytest.mark.slow
@pytest.mark.xdist_group("doors")
def test_a_policy_that_would_get_stuck_samples_wherever_it_is_used(doors):
    assert not doors.deterministic and doors.mean_return > -4
    for policy in (doors.policy, canter.load(doors.run_dir, "last")):
        assert {policy.act([0]) for _ in range(50)} == set(policy.act_batch([[0]] * 50)) == {0, 1}
        assert len({policy.act([0], deterministic=True) for _ in range(50)}) == 1
    scores = [
        canter.evaluate(doors.policy, TwoDoors, max_episode_steps=50, deterministic=form)
        for form in (None, False, True)
    ]
    assert scores[0] == scores[1] and set(scores[2].returns) == {-1, -50}

    command = ["eval", str(doors.run_dir)]
    assert "The policy samples its actions." in run_command(command).out
    assert json.loads(run_command([*command, "--deterministic", "--json"]).out)["deterministic"]
    assert run_command([*command, "--deterministic", "--stochastic"]).status == 1


@pytest.mark.slow
@pytest.mark.xdist_group("doors")
def test_its_model_samples_too_with_its_own_noise_or_the_caller_s(doors):
    def actions(*flags, **noise):
        assert run_command(["export", str(doors.run_dir), "--out", "a.onnx", *flags]).status == 0
        feed = {"observation": np.zeros((4000, 1), np.float32), **noise}
        return onnxruntime.InferenceSession("a.onnx").run(None, feed)[0]

    assert actions().mean() == pytest.approx(doors.policy.probabilities([0])[1], abs=0.04)
    noise = np.random.default_rng(0).standard_normal((4000, 4), np.float32)
    assert (actions(noise=noise) == actions(noise=noise)).all() and actions(noise=noise).std() > 0.4
    assert actions("--deterministic").std() == 0


@pytest.mark.slow
@pytest.mark.parametrize("how", ["no evaluation", "only copy"])
def test_the_choice_needs_no_periodic_evaluation(how):
    env = gymnasium.wrappers.TimeLimit(TwoDoors(), 50)
    given = DOORS | {"num_envs": 1, "rollout_steps": 32, "eval_every": 0}
    run = canter.train(
        env if how == "only copy" else lambda: pickle.loads(pickle.dumps(env)), steps=320, **given
    )
    assert not run.policy.deterministic and run.mean_return > -4


def test_the_likeliest_action_stays_unless_sampling_is_clearly_and_much_better(trained_run):
    assert trained_run.deterministic and trained_run.policy.deterministic
    spread = [-1000.0 + 100 * (game % 5) for game in range(20)]
    assert not Comparison(spread, [own + 20 for own in spread]).is_clear  # Sure, but slight.
    assert not Comparison([0.0] * 20, [9.0, -8.0] * 10).is_clear  # It may be luck.
    assert not Comparison([0.0] * 3, [1.0] * 3).is_clear
    assert Comparison([-1.0, -50.0] * 10, [-2.0] * 20).is_clear


@pytest.mark.slow
@pytest.mark.parametrize("how", ["call", "attribute", "factory"])
def test_returns_from_before_a_hook_changed_the_task_do_not_compete(how):
    lever = Lever()

    def hook(training):
        if training.steps >= 640 and how == "attribute":
            lever.right, lever.prize = 1, 0.5
        elif training.steps >= 640:
            training.call("change", 1, 0.5)

    given = DOORS | {"num_envs": 1, "rollout_steps": 32, "entropy_weight": 0.2}
    run = canter.train(Lever if how == "factory" else lever, hook=hook, steps=2560, **given)
    assert run.policy.act([0]) == 1


@pytest.mark.slow
def test_how_to_act_is_judged_on_the_task_that_the_hook_left():
    class Jamming(TwoDoors):
        is_jammed = False

        def jam(self):
            self.is_jammed = True

        def step(self, action):
            return super().step(action if self.is_jammed else self.door)

    given = DOORS | {"steps": 320, "max_episode_steps": 50}
    assert not canter.train(Jamming, hook=lambda own: own.call("jam"), **given).deterministic


@pytest.mark.slow
@pytest.mark.xdist_group("doors")
def test_a_starting_policy_that_samples_competes_as_it_acts(doors):
    given = DOORS | {"learning_rate": 3, "entropy_weight": 0, "max_episode_steps": 50}
    run = canter.train(TwoDoors, init_from=doors.run_dir, steps=640, **given)
    assert canter.load(run.run_dir, "last").probabilities([0]).max() > 0.99
    assert run.mean_return > -4


def test_the_cost_of_rare_losses_leaves_ordinary_ones_out():
    losses = RareLosses({})
    losses.add(np.array([1.0, -2.0] * 499 + [0.0]))
    assert losses.cost == 0
    losses.add(np.array([-10_000.0]))
    assert RareLosses(losses.snapshot()).cost == 10


@pytest.mark.slow
def test_a_hook_that_only_looks_leaves_the_choice_to_evaluation(capsys):
    given = DOORS | {"steps": 128, "quiet": False}
    canter.train(Lever, hook=lambda training: training.call("look"), **given)
    assert "The hook changed the task" not in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("eval_every", [0, 64])
def test_the_starting_policy_is_the_best_if_training_spoils_it(eval_every):
    canter.train(Lever, steps=320, out="start", **DOORS)
    spoiling = {"env_option": {"right": 1}, "eval_env_option": {"right": 0}} if eval_every else {}
    calls = iter([1, 1, 0, 0])  # Without evaluation: the training copies pay for the other action.
    env = Lever if eval_every else lambda: Lever(next(calls))
    given = (
        DOORS | {"learning_rate": 0.1, "eval_every": eval_every, "entropy_weight": 0.2} | spoiling
    )
    run = canter.train(env, steps=640, init_from="start", out="run", **given)
    assert canter.load("run", "last").act([0], deterministic=True) == 1
    assert run.policy.act([0]) == 0 and run.mean_return == 1


@pytest.mark.slow
def test_a_reward_that_is_turned_off_chooses_nothing_and_has_no_value():
    np.savez("shown.npz", observations=np.zeros((64, 1)), actions=np.ones(64, int))
    given = {"demonstrations": "shown.npz", "gail_weight": 1, "task_weight": 0, "eval_every": 32}
    run = canter.train(Lever, steps=320, seed=1, out="run", **DOORS | given)
    np.testing.assert_equal(weights_of("run", "best"), weights_of("run", "last"))
    assert run.mean_return == 0 and run.policy.deterministic
    assert ["no better than random play" in hint for hint in run.hints] == [True]
    with pytest.raises(canter.CanterError, match="did not learn the environment's own return"):
        run.policy.value([0])


@pytest.mark.slow
@pytest.mark.parametrize(("prize", "has_value"), [(1.0, True), (3.0, False)])
def test_clipped_rewards_have_a_value_only_if_none_was_changed(prize, has_value):
    policy = canter.train(lambda: Lever(0, prize), clip_rewards=True, steps=960, **DOORS).policy
    if has_value:
        assert policy.value([0]) == pytest.approx(1, abs=0.15)
    else:
        with pytest.raises(canter.CanterError, match="its rewards were clipped"):
            policy.value([0])


@pytest.mark.slow
def test_a_value_is_in_the_environment_s_units_whatever_the_task_s_weight():
    run = canter.train(lambda: Lever(0, 4.0), bonus="rnd", task_weight=0.25, steps=1280, **DOORS)
    assert run.policy.value([0]) == pytest.approx(4, abs=0.6)


@pytest.mark.parametrize("wrapper", ["NormalizeObservation", "NormalizeReward"])
@pytest.mark.parametrize("form", ["plain", "copies", "vector", "held out"])
def test_a_wrapper_whose_statistics_would_be_lost_is_refused(wrapper, form):
    def wrapped():
        return getattr(gymnasium.wrappers, wrapper)(Counter())

    vector = getattr(gymnasium.wrappers.vector, wrapper)
    env = {
        "plain": wrapped,
        "copies": lambda: gymnasium.vector.SyncVectorEnv([wrapped] * 2),
        "vector": lambda: vector(gymnasium.vector.SyncVectorEnv([Counter] * 2)),
        "held out": Counter,
    }[form]
    given = {"eval_env": wrapped} if form == "held out" else {}
    with pytest.raises(canter.CanterError, match=f"inside Gymnasium's {wrapper}"):
        train_tiny(env, **given)
    assert not Path("runs").exists()


@pytest.mark.parametrize("head", ["free_std", "state_std", "squashed", "bounded"])
@pytest.mark.parametrize("deterministic", [True, False])
def test_a_model_s_action_is_valid_whatever_it_is_given(head, deterministic):
    actions = spaces.Box(-2.0, 3.0, (2,))
    if head != "bounded":
        actions = spaces.Tuple([actions, spaces.Discrete(3, start=5), spaces.Box(1, 4, (1,), int)])
    options = {"normalize_observations": False, "activation": "relu", "memory": "gru"}
    policy = random_policy(spaces.Box(-1, 1, (2,)), actions, head, **options, memory_size=4)
    model = onnxruntime.InferenceSession(
        canter.export(policy, "a.onnx", deterministic=deterministic)
    )
    readings = np.float32([[np.nan, 0], [np.inf, -np.inf], [3e38, 3e38]])
    state = np.zeros((3, policy._architecture.recurrent_size), np.float32)
    *parts, state = model.run(None, {"observation": readings, "recurrent_in": state})
    assert np.isfinite(state).all()
    for row in zip(*parts, strict=True):
        assert actions.contains(row[0] if head == "bounded" else row)


def test_a_sampling_model_of_q_values_keeps_to_its_mask():
    policy = random_policy(UNIT, spaces.Discrete(4), "greedy", separate_mask=True)
    policy._weights["epsilon"] = np.float32([0.6])
    model = onnxruntime.InferenceSession(canter.export(policy, "a.onnx", deterministic=False))
    feed = {"observation": np.zeros((6000, 1)), "action_mask": np.tile([1, 0, 1, 1], (6000, 1))}
    (chosen,) = model.run(None, {name: own.astype(np.float32) for name, own in feed.items()})
    assert sorted(np.bincount(chosen) / 6000) == pytest.approx([0, 0.2, 0.2, 0.6], abs=0.03)


def test_a_copy_of_a_policy_in_another_process_samples_its_own_actions(monkeypatch):
    saved = pickle.dumps(random_policy(UNIT, UNIT))
    monkeypatch.setattr(os, "getpid", lambda: -1)
    first, second = pickle.loads(saved), pickle.loads(saved)
    draws = [[own.act([0], deterministic=False)[0] for _ in range(20)] for own in (first, second)]
    assert draws[0] != draws[1]
    for own in (first, second):
        own.reset(seed=1)
    assert first.act([0], deterministic=False) == second.act([0], deterministic=False)


def test_an_empty_batch_has_no_actions_and_a_ragged_one_is_refused():
    policy = random_policy(spaces.Dict(a=UNIT, b=UNIT), spaces.Box(-1, 1, (3,)))
    assert policy.act_batch([]).shape == (0, 3)
    with pytest.raises(canter.CanterError, match=r"\['a'\] has 3 and observation\['b'\] has 2"):
        policy.act_batch({"a": np.zeros((3, 1)), "b": np.zeros((2, 1))})


@pytest.mark.slow
def test_the_best_policy_of_an_only_copy_gives_way_after_a_resume_on_another_task():
    def bandit(arm, prize):
        return OneStep(UNIT, spaces.Discrete(2), lambda _, action: prize * (action == arm))

    given = DOORS | {"num_envs": 1, "learning_rate_schedule": "constant", "entropy_weight": 0.3}
    first = canter.train(bandit(0, 10), steps=320, out="run", **given)
    assert first.mean_return == 10
    assert canter.resume("run", env=bandit(1, 1), steps=3200, quiet=True).mean_return == 1
