"""Cloning during training, GAIL, exploration bonuses and hindsight replay."""

import runpy
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from support import (
    TINY,
    UNIT,
    OneStep,
    make_algorithm,
    same_weights,
    train_tiny,
    train_to_solve,
    train_whole_and_resumed,
)

import canter
from canter.collect.hindsight import Hindsight
from canter.collect.rollouts import blank_experience
from canter.collect.transitions import Experience, Transitions
from canter.learning import preparation
from canter.learning.auxiliary.base import RewardInputs
from canter.learning.auxiliary.ml_agents import UnityDistillation
from canter.learning.auxiliary.objectives import Objectives
from canter.learning.auxiliary.revisits import revisits
from canter.learning.replay.batches import Batch
from canter.policy.arrays import map_arrays, take
from canter.policy.observations import Inputs

pytestmark = pytest.mark.usefixtures("no_plots")
ENVS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/tasks/sparse_envs.py"))


def guided(algo, **settings):
    plain = make_algorithm(algo, hidden=[4], gamma=0.5, normalize_observations=False, **settings)
    bonus = UnityDistillation(plain.architecture, 1.0, 0.25, hidden=(4,))
    return type(plain)(plain.settings, plain.architecture, objectives=Objectives((bonus,)))


def test_each_signal_has_its_own_discount_and_a_bonus_outlasts_an_episode():
    algorithm = guided("ppo", gae_lambda=1)
    state = algorithm.init(np.random.default_rng(0), 1)
    actor, critic = state.actor.parameters.unpack(), state.critic.parameters.unpack()
    critic["value.weight"][:], critic["value.bias"][:] = 0, 8
    flat = blank_experience(algorithm.architecture, 2).transitions
    rollout = map_arrays(lambda array: array[:, None], flat._replace(terminated=np.bool_([0, 1])))
    rollout = rollout._replace(reward=np.float32([[[1, 4]], [[2, 8]]]))

    def read(observation, _=None):
        return algorithm.architecture.read({}, observation)

    steps = preparation.Steps(rollout, read(flat.observation), None, read)
    targets = algorithm.critic.estimate(actor, critic, steps).value_target
    assert targets.tolist() == [[1 + 2 / 2, 4 + (8 + 8 / 4) / 4], [2, 8 + 8 / 4]]


def test_sac_has_a_value_for_each_of_unity_s_signals():
    algorithm = guided("sac", critic_width=None, initial_temperature=1e-20)
    networks = algorithm.init(np.random.default_rng(0), 1).networks
    for name, array in networks.target_critics.unpack().items():
        array[:] = [2, 4] if name.endswith("value.bias") else 0
    discount = algorithm.objectives.discounts(0.5, np.bool_([0, 1])).T
    inputs, zeros = Inputs(np.zeros((2, 1), "f")), np.zeros((2, 2), "f")
    batch = Batch(inputs, zeros[:, :1], zeros + 1, inputs, discount, zeros)
    target, _ = jax.jit(algorithm.target)(networks, batch)
    assert np.allclose(target, [[1 + 2 / 2, 1], [1 + 4 / 4, 1 + 4 / 4]])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("ppo", {"cloning_share": 1}),
        ("td3", {"cloning_share": 1, "cloning_weight": 30, "steps": 1000}),
        ("a2c", {"gail_weight": 1, "cloning_weight": 0, "task_weight": 0}),
        ("dqn", {"gail_weight": 1, "cloning_weight": 0, "task_weight": 0}),
    ],
)
def test_demonstrations_teach_what_the_reward_does_not(algo, settings):
    """They say to give the observation's sign. Any reward of the task's is for the opposite."""
    acted, weight = UNIT if algo == "td3" else spaces.Discrete(2), "gail_weight" in settings
    seen = np.random.default_rng(0).uniform(-1, 1, 400)
    np.savez("a.npz", observations=seen, actions=seen > 0, terminations=np.ones(400))

    def make():
        return OneStep(UNIT, acted, lambda seen, action: weight and action != (seen[0] > 0))

    policy = train_to_solve(make, algo, demonstrations="a.npz", **settings).policy
    assert np.allclose(policy.act_batch([[-0.6], [0.6]]).ravel(), [0, 1], atol=0.3)


class Cliff(gymnasium.Env):
    """Action 1 ends the episode, as the demonstrations do at the third step."""

    observation_space, action_space = spaces.Discrete(9), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return min(self.time, 2), 0.0, action == 1, self.time == 8, {}


@pytest.mark.slow
def test_gail_does_not_pay_for_putting_off_the_end():
    np.savez("a.npz", observations=[0, 1, 2] * 9, actions=[0, 0, 1] * 9, terminations=[0, 0, 1] * 9)
    run = train_to_solve(Cliff, "ppo", demonstrations="a.npz", gail_weight=1, cloning_weight=0)
    assert [run.policy.act(time) for time in range(3)] == [0, 0, 1]
    assert run.metrics["mean_length"][-1] < 4.5


@pytest.mark.slow
@pytest.mark.parametrize("bonus", ["rnd", "curiosity"])
def test_a_bonus_is_larger_for_what_was_seldom_seen(bonus):
    both_spaces = spaces.Discrete(4), spaces.Discrete(2)
    algorithm = make_algorithm("ppo", *both_spaces, bonus=bonus)
    state, rng = algorithm.init(np.random.default_rng(0), 1), np.random.default_rng(1)

    def steps(places, actions):
        now, after = (
            algorithm.architecture.read({}, (jax.numpy.asarray(own),))
            for own in (places, places + actions)
        )
        return RewardInputs(now, np.float32(actions[:, None]), after, places < 0)

    seen = steps(np.zeros(64, int), rng.integers(2, size=64))
    context, objectives = algorithm.context(state, 0.0), algorithm.objectives
    states, _ = jax.jit(lambda: objectives.update(context, state.key, 100, lambda _: seen))()
    context, tried = context._replace(states=states), steps(np.array([0, 2]), np.array([1, 1]))
    (task, old), (_, new) = objectives.rewards(context, tried, np.full(2, 3.0))
    heavier = make_algorithm("ppo", *both_spaces, bonus=bonus, bonus_weight=3).objectives
    assert heavier.rewards(context, tried, np.zeros(2))[1, 1] == pytest.approx(3 * new)
    assert task == 3 and old < 0.05 and 0.1 < new < 4 * 5 * 0.01 + 1e-6  # Five deviations at most.


def test_a_revisit_is_an_observation_that_this_agent_has_reached_in_this_episode():
    rng, shape = np.random.default_rng(0), (200, 3)
    leaves = (
        rng.integers(2, size=shape),
        rng.integers(2, size=(*shape, 2, 1), dtype=np.uint8),
        rng.choice(np.float32([1, -1, 1.0000001]), (*shape, 1)),
    )
    terminated, truncated, cut = rng.random((3, *shape)) < 0.02
    expected = np.zeros(shape, bool)
    for column in range(shape[1]):
        seen = set()
        for row in range(shape[0]):
            place = tuple(leaf[row, column].tobytes() for leaf in leaves)
            expected[row, column] = place in seen
            seen = set() if (terminated | truncated | cut)[row, column] else seen | {place}
    rollout = Transitions((), None, None, None, leaves, terminated, truncated, cut=cut)
    assert expected.any() and (jax.jit(revisits)(rollout) == expected).all()


@pytest.mark.slow
def test_only_the_first_visit_in_an_episode_earns_a_bonus():
    algorithm = make_algorithm("ppo", spaces.Discrete(4), spaces.Discrete(2), bonus="rnd", gamma=0)
    state = algorithm.init(np.random.default_rng(0), 1)
    # With this mean and variance, a reward of 0 stays 0.
    state.auxiliary["rnd"].moments[:] = 0, 1, 1
    flat = blank_experience(algorithm.architecture, 5).transitions
    flat = flat._replace(
        next_observation=(np.int32([1, 2, 1, 2, 1]),), terminated=np.bool_([0, 0, 0, 1, 0])
    )
    rollout = map_arrays(lambda array: array[:, None], flat)
    _, batch, _ = jax.jit(preparation.prepare, static_argnums=0)(algorithm, state, rollout)
    assert (batch.value_target[:, 1] > 1e-4).tolist() == [True, True, False, False, True]


@pytest.mark.slow
def test_a_compiled_run_with_all_of_it_resumes_to_the_same_weights():
    np.savez("a.npz", observations=np.eye(4) / 10, actions=[0, 1, 0, 1])
    settings = TINY | {"steps": 192, "log_every": 32, "eval_every": 0, "demonstrations": "a.npz"}
    settings |= {"bonus": "rnd", "gail_weight": 1, "memory": "gru", "sequence_length": 4}
    whole, resumed = train_whole_and_resumed("CartPole-v1", 96, **settings)
    assert same_weights(resumed.run_dir, whole.run_dir)
    assert np.isfinite(whole.policy.value(np.zeros(4)))


@pytest.mark.slow
def test_a_bonus_reads_images_from_replay_and_reports_keep_the_true_return():
    def make():
        return OneStep(spaces.Box(0, 255, (8, 8, 1), np.uint8), UNIT, lambda *_: 2)

    run = train_tiny(make, algo="sac", bonus="curiosity", steps=96, warmup_steps=32, batch_size=8)
    assert run.mean_return == run.metrics["mean_return"][-1] == 2
    assert run.metrics["curiosity_reward"][-1] > 0


@pytest.mark.parametrize("memory", [None, "gru"])
def test_hindsight_gives_each_step_a_goal_from_later_in_its_episode(memory):
    space = spaces.Dict(dict.fromkeys(("achieved_goal", "desired_goal"), spaces.Box(0, 99, (1,))))
    architecture = make_algorithm("sac", space, memory=memory).architecture

    def compute_reward(achieved, desired, info):
        return -1.0 * (achieved != desired).any(axis=-1)

    # The first episode counts to its goal of 3, and ends there. The second goes on.
    now, goal = np.float32([[0], [1], [2], [10]]), np.full((4, 1), 3, np.float32)
    reward, ended = compute_reward(now + 1, goal, None), np.bool_([0, 0, 1, 0])
    steps = Transitions((now, goal), now, None, reward, (now + 1, goal), ended, ended & False)
    rng = np.random.default_rng(0)
    hindsight = Hindsight(
        architecture, 9, lambda _, *goals: compute_reward(*goals), False, rng, pytest.fail
    )
    real = Experience(np.zeros(4, int), steps, None, np.array([{}] * 4))
    assert len(hindsight.extended(take(real, slice(2))).agents) == 2
    agents, copies, *_ = take(hindsight.extended(take(real, slice(2, 4))), slice(2, None))
    (place, wanted), (reached, still_wanted) = np.squeeze(
        [copies.observation, copies.next_observation]
    )
    assert agents.tolist() == [9] * 12 and (wanted == still_wanted).all()
    assert (place < wanted).all() and set(wanted) == {1, 2, 3}
    assert (copies.terminated == (reached == wanted)).all()
    assert (copies.reward == copies.terminated - 1.0).all()
    follows = ~copies.ended[:-1]
    assert ((place[1:] == reached[:-1]) & (wanted[1:] == wanted[:-1]))[follows].all()
    assert not memory or (copies.ended == copies.terminated).all()


@pytest.mark.slow
def test_hindsight_solves_bit_flipping_in_workers_and_resumes():
    settings = {"her": True, "env_option": {"bits": 8}, "hidden": [64], "workers": 2, "gamma": 0.9}
    env = f"{ENVS['__file__']}:BitFlipping"
    run = train_to_solve(env, "dqn", **settings | {"steps": 4_000, "rollout_steps": 16})
    assert run.success_rate > 0.8
    assert run.metrics["updates"][-1] == pytest.approx(3_500, rel=0.03)
    assert canter.resume(run.run_dir, steps=4_200).success_rate > 0.8


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"algo": "sac", "her": True, "env_backend": "gymnasium"},
            "achieved_goal and desired_goal",
        ),
        ({"algo": "sac", "her": True}, "no compute_reward"),
        ({"her": True}, "ppo has no use for her"),
        ({"algo": "sac", "bonus": "rnd", "n_step": 3}, "one step at a time"),
        ({"gail_weight": 1}, "gail_weight needs demonstrations"),
        ({"demonstrations": "missing.npz"}, "no demonstrations at"),
    ],
)
def test_what_cannot_work_is_refused_by_name(settings, message):
    with pytest.raises(canter.CanterError, match=message):
        train_tiny("Pendulum-v1", **settings)


@pytest.mark.slow
def test_demonstrations_that_only_fill_replay_keep_their_room_on_a_resume():
    ends = {"rewards": np.ones(64), "terminations": np.arange(64) % 8 == 7}
    np.savez("a.npz", observations=np.zeros((64, 4)), actions=np.arange(64) % 2, **ends)
    given = {"algo": "dqn", "demonstrations": "a.npz", "cloning_weight": 0, "warmup_steps": 32}
    train_tiny("CartPole-v1", steps=64, env_backend="gymnasium", eval_every=0, out="run", **given)
    Path("a.npz").unlink()
    assert canter.resume("run", steps=128).metrics["replay_size"][-1] == 64 + 128
