"""Replay of images, whose frames are stored once."""

import jax
import numpy as np
import pytest
from gymnasium import spaces
from support import make_algorithm

from canter.collect.transitions import Transitions
from canter.learning.replay import frames
from canter.learning.replay.buffer import Replay
from canter.learning.replay.update import empty_replay

SCREEN = spaces.Box(0, 255, (5, 5), np.uint8)


def episodes_of(length, steps, padding):
    """[steps, 2] stacks of three frames. The reward is the transition's own number."""
    rng, rows = np.random.default_rng(0), []
    for step in range(steps):
        if step % length == 0:
            stack = rng.integers(1, 256, (2, 1, 5, 5), dtype=np.uint8).repeat(3, axis=1)
            stack[:, :2] *= padding == "repeat"
        frame = rng.integers(
            256, size=(2, 3 if padding == "unrelated" else 1, 5, 5), dtype=np.uint8
        )
        after, ended = np.concatenate([stack, frame], axis=1)[:, -3:], (step + 1) % length == 0
        flags = np.full(2, ended)
        reward = np.float32([2 * step, 2 * step + 1])
        rows.append(Transitions((stack,), reward[:, None], None, reward, (after,), ~flags, flags))
        stack = after
    return jax.tree.map(lambda *parts: np.stack(parts), *rows)


def filled(replay, data):
    for start in range(0, len(data.reward), 4):
        replay = jax.jit(Replay.add)(replay, jax.tree.map(lambda a, s=start: a[s : s + 4], data))
    return jax.tree.map(np.array, replay)


def drawn_numbers(replay, data):
    drawn = jax.jit(Replay.sample, static_argnums=(2, 3))(replay, jax.random.key(0), 4000, 1, 1.0)
    numbers = np.array(drawn.reward, int)
    for own, truth in ((drawn.observation, data.observation), (drawn[3], data.next_observation)):
        assert (own[0] == truth[0].reshape(-1, 3, 5, 5)[numbers]).all()
    return np.unique(numbers).tolist()


def empty(capacity):
    settings = {"num_envs": 2, "rollout_steps": 4, "buffer_size": capacity, "frame_stack": 3}
    return empty_replay(make_algorithm("td3", SCREEN, **settings), 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("length", "padding", "keeps_all"),
    [(13, "repeat", True), (50, "zeros", True), (2, "repeat", False), (9, "unrelated", False)],
)
def test_stacks_and_final_frames_survive_wrapping_around(length, padding, keeps_all, monkeypatch):
    monkeypatch.setattr(frames, "_SMALL_POOL_BYTES", 0)
    data = episodes_of(length, 300, padding)
    replay = filled(empty(200), data)
    assert len(replay.pools[0].frames) == 225
    assert drawn_numbers(replay, data) == list(range(600 - replay.size, 600))
    assert (replay.size == 200) == keeps_all and replay.size > 50


@pytest.mark.slow
@pytest.mark.parametrize("steps_before", [32, 40, 60])
def test_a_buffer_can_grow(steps_before):
    data = episodes_of(7, steps_before + 20, "repeat")
    before = filled(empty(80), jax.tree.map(lambda array: array[:steps_before], data))
    after = filled(before.moved_into(empty(160)), jax.tree.map(lambda array: array[-20:], data))
    assert drawn_numbers(after, data) == list(
        range(2 * steps_before - before.size, data.reward.size)
    )


def test_100_000_atari_steps_take_under_a_gigabyte():
    screen = spaces.Box(0, 255, (84, 84), np.uint8)
    dqn = make_algorithm("dqn", screen, spaces.Discrete(6), buffer_size=100_000, frame_stack=4)
    shapes = jax.tree.leaves(empty_replay(dqn, 1, jax.ShapeDtypeStruct))
    assert 0.7e9 < sum(shape.size * shape.dtype.itemsize for shape in shapes) < 0.85e9
