import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
from support import UNIT, Counter, random_policy

import canter
from canter import CanterError
from canter.config.config import build_config
from canter.config.seeds import Purpose
from canter.envs.opening import Recipe, copies_for_evaluation
from canter.envs.source import find
from canter.evaluation.evaluator import Evaluator
from canter.planning.plan import most_episodes_at_once

POLICY = random_policy(Counter.observation_space, UNIT)


class ShortOrLong(Counter):
    """Episodes alternate between length 1 with return 0, and length 100 with return 1."""

    def reset(self, **arguments):
        self.length = 100 if self.length == 1 else 1
        return super().reset(**arguments)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(observation[0] == 100), *rest


def test_short_episodes_do_not_crowd_out_long_ones():
    result = canter.evaluate(POLICY, ShortOrLong, episodes=10)
    assert (result.mean_return, result.std_return, result.episodes) == (0.5, 0.5, 10)
    assert result.lengths == (1, 100) * 5


def test_seeds_and_sampling():
    env = gymnasium.make("Pendulum-v1")
    policy = random_policy(env.observation_space, env.action_space)

    def returns(**options):
        return canter.evaluate(policy, "Pendulum-v1", episodes=2, **options).returns

    assert returns() == returns() != returns(seed=1)
    assert returns(deterministic=False) == returns(deterministic=False) != returns()


@pytest.mark.parametrize("frame_stack", [1, 3])
def test_episodes_side_by_side_are_those_played_one_by_one(frame_stack):
    env = gymnasium.make("CartPole-v1")
    policy = random_policy(env.observation_space, env.action_space, frame_stack=frame_stack)
    copies = Recipe(find("CartPole-v1")).open([0] * copies_for_evaluation(find("CartPole-v1"), 23))
    assert copies.copies == 10
    together = Evaluator(copies, print).score({"default": policy}, 23, Purpose.USER_EVALUATION, 0)
    alone = canter.evaluate(policy, "CartPole-v1", episodes=23)
    assert len(set(alone.lengths)) > 2
    assert (together.returns, together.lengths) == (alone.returns, alone.lengths)


@pytest.mark.parametrize(
    ("settings", "expected"), [({}, 10), ({"eval_episodes": 4}, 4), ({"eval_every": 0}, 2)]
)
def test_a_short_final_score_leaves_room_for_periodic_evaluation(settings, expected):
    assert most_episodes_at_once(build_config({}, {"final_episodes": 2, **settings})) == expected


def test_a_users_environment_is_not_copied_for_evaluation():
    assert copies_for_evaluation(find(Counter), 10) == 1


@pytest.mark.slow
def test_an_endless_episode_is_cut_off_with_a_warning():
    with pytest.warns(UserWarning, match="max_episode_steps"):
        result = canter.evaluate(POLICY, Counter, episodes=1, env_option={"length": -1})
    assert result.lengths == (10_000,)


def test_another_environments_spaces_are_refused():
    with pytest.raises(CanterError, match=r"trained with observations in Box\(0, 100, \(1,\)\)"):
        canter.evaluate(POLICY, "Pendulum-v1")


@pytest.mark.parametrize("file", ["clips/-a b:c.mp4", "pole.gif", "pole.webm"])
def test_a_video_has_every_frame(trained_run, file, tmp_path):
    canter.evaluate(trained_run.policy, "CartPole-v1", episodes=2, max_episode_steps=4, video=file)
    details, *frames = imageio_ffmpeg.read_frames(str(tmp_path / file))
    assert details["size"] == (600, 400) and len(frames) == 10
    assert np.frombuffer(frames[0], np.uint8).std() > 5


def test_render_opens_a_window(trained_run, monkeypatch):
    import pygame

    shown = []
    monkeypatch.setattr(pygame.display, "flip", lambda: shown.append(1))
    canter.evaluate(trained_run.policy, "CartPole-v1", episodes=1, max_episode_steps=3, render=True)
    assert len(shown) == 1 + 3


def test_an_environment_that_cannot_draw_says_so():
    with pytest.raises(CanterError, match="render_mode"):
        canter.evaluate(POLICY, Counter, video="clip.mp4")


def test_a_vector_environments_episodes_run_to_their_real_limit():
    envs = gymnasium.make_vec("Pendulum-v1", 2, "sync", max_episode_steps=210)
    policy = random_policy(envs.single_observation_space, envs.single_action_space)
    assert canter.evaluate(policy, envs, episodes=3).lengths == (210,) * 3
