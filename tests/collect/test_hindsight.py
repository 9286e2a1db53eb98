"""The rewards and the ends of hindsight's copies."""

from functools import partial
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from support import TINY, UNIT, make_algorithm

import canter
from canter.collect.hindsight import Hindsight
from canter.collect.transitions import Experience, Transitions
from canter.envs.user_code.calling import TERMINATIONS, call_method
from canter.policy.arrays import take

GOALS = spaces.Dict(dict.fromkeys(("achieved_goal", "desired_goal"), spaces.Box(-99, 99, (1,))))


def copies_of(steps, real_goal, methods, real_reward=None, terminates=False):
    """An episode that counts up from 0. Step k costs an effort of k."""
    now, goal = (
        np.arange(steps, dtype=np.float32)[:, None],
        np.full((steps, 1), real_goal, np.float32),
    )
    infos = np.array([{"effort": step} for step in range(steps)])
    reward = (real_reward or methods["compute_reward"])(now + 1, goal, infos)
    last = now[:, 0] == steps - 1
    real = Transitions((now, goal), now, None, reward, (now + 1, goal), last & terminates, last)
    hindsight = Hindsight(
        make_algorithm("sac", GOALS).architecture,
        9,
        partial(call_method, SimpleNamespace(**methods)),
        "compute_terminated" in methods,
        np.random.default_rng(0),
        pytest.fail,
    )
    extended = hindsight.extended(Experience(np.zeros(steps, int), real, None, infos))
    copies = take(extended.transitions, slice(steps, None))
    return copies, copies.observation[0][:, 0], np.equal(*copies.next_observation)[:, 0]


def prize(achieved, desired, infos):
    return (achieved == desired).all(axis=-1) - 0.01 * np.array([own["effort"] for own in infos])


def test_each_copy_is_judged_with_its_own_step_s_info():
    copies, step, has_arrived = copies_of(10, 50, {"compute_reward": prize})
    assert copies.reward == pytest.approx(has_arrived - 0.01 * step)


def test_a_goal_ends_an_episode_until_one_is_seen_not_to():
    copies, _, has_arrived = copies_of(10, 50, {"compute_reward": prize})
    assert has_arrived.any() and (copies.terminated == has_arrived).all()
    assert not copies_of(10, 5, {"compute_reward": prize})[0].terminated.any()


@pytest.mark.parametrize(
    ("method", "ends"),
    [
        (lambda achieved, desired, info: (achieved == desired).all(axis=-1), True),
        (lambda achieved, desired, info: bool(np.linalg.norm(achieved - desired) < 0.5), True),
        (lambda achieved, desired, info: False, False),
    ],
)
def test_compute_terminated_decides_whether_or_not_it_takes_batches(method, ends):
    copies, _, has_arrived = copies_of(
        10, 50, {"compute_reward": prize, "compute_terminated": method}
    )
    assert (copies.terminated == (has_arrived & ends)).all()


@pytest.mark.parametrize("denied", [False, True])
def test_a_real_end_near_a_goal_shows_how_near_is_enough(denied):
    methods = {"compute_reward": lambda achieved, desired, infos: -abs(achieved - desired)[:, 0]}
    methods |= {"compute_terminated": lambda *given: False} if denied else {}
    copies, *_ = copies_of(10, 11, methods, terminates=True)
    distance = abs(np.subtract(*copies.next_observation))[:, 0]
    assert {0, 1, 2} <= set(distance) and (copies.terminated == (distance <= 1)).all()


def test_asking_about_other_goals_leaves_the_real_goal_where_it_is():
    class Maze:
        goal = 1

        def compute_terminated(self, achieved, desired, info):
            self.goal += 1
            return achieved == desired

    found = call_method(maze := Maze(), TERMINATIONS, np.arange(2), np.ones(2), np.zeros(2))
    assert found == [False, True] and maze.goal == 1


def test_a_reward_that_would_teach_another_task_is_refused():
    with pytest.raises(canter.CanterError, match="her would learn another task"):
        copies_of(10, 50, {"compute_reward": prize}, lambda *given: 2 * prize(*given))
    with pytest.raises(canter.CanterError, match="the same reward whatever one of the goals"):
        copies_of(600, -1, {"compute_reward": lambda achieved, desired, infos: -achieved[:, 0]})
    with pytest.raises(canter.CanterError, match="the same reward whatever one of the goals"):
        copies_of(600, -1, {"compute_reward": lambda achieved, desired, infos: -desired[:, 0]})


class Effort(gymnasium.Env):
    """It reuses its dict of info."""

    observation_space, action_space = GOALS, UNIT

    def reset(self, *, seed=None, options=None):
        self.info = {"effort": 0}
        return {"achieved_goal": np.zeros(1), "desired_goal": np.ones(1)}, {}

    def step(self, action):
        self.info["effort"] += 1
        reward = self.compute_reward(action[None], np.ones((1, 1)), [self.info])[0]
        seen = {"achieved_goal": action, "desired_goal": np.ones(1)}
        return seen, reward, False, self.info["effort"] == 4, self.info

    def compute_reward(self, achieved, desired, infos):
        return prize(achieved, desired, infos)


@pytest.mark.slow
@pytest.mark.usefixtures("no_plots")
@pytest.mark.parametrize("route", ["workers", "vector"])
def test_each_step_s_info_reaches_it_by_every_route(route):
    """With any other info, the rewards would differ, and the run would be refused."""
    env = Effort if route == "workers" else lambda: SyncVectorEnv([Effort] * 2)
    given = {"algo": "td3", "her": True, "steps": 96, "warmup_steps": 64, "batch_size": 16}
    run = canter.train(env, **TINY | given | {"workers": 2 * (route == "workers"), "eval_every": 0})
    assert run.steps == 96 and run.metrics["replay_size"][-1] > 2 * 96
