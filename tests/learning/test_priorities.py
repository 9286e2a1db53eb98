import jax
import numpy as np
import pytest
from gymnasium import spaces
from support import UNIT, make_algorithm

from canter.collect.transitions import Transitions
from canter.learning.replay import update as replay
from canter.learning.replay.priorities import Priorities, draw_in_proportion

RAW = {"normalize_observations": False, "normalize_rewards": False, "prioritized_replay": True}
draw = jax.jit(draw_in_proportion, static_argnums=2)


@pytest.mark.parametrize("size", [1, 5, 700])
def test_rows_are_drawn_in_proportion_and_never_without_weight(size):
    rng = np.random.default_rng(size)
    weights = np.float32(rng.exponential(size=size) * (np.arange(size) % 3 == 0))
    counts = np.bincount(draw(jax.random.key(0), weights, 100_000), minlength=size)
    expected = 100_000 * weights / weights.sum()
    assert (np.abs(counts - expected) <= 4.5 * np.sqrt(expected)).all()


def test_a_row_drawn_twice_keeps_its_larger_error_and_unused_draws_change_nothing():
    before = Priorities(jax.numpy.full(4, 7.0), np.float32(7))
    rows, errors = np.array([[1, 1, 2], [3, 3, 3]]), np.float32([[4, -9, 1], [99, 99, 99]])
    after = before.with_errors(rows, errors, np.array([[True], [False]]), 0.5)
    assert np.array(after.by_row) == pytest.approx([7, 3, 1, 7], abs=1e-3)
    assert np.array(after.with_new_rows(0, 1).by_row)[0] == pytest.approx(3, abs=1e-3)


def rollout_of(rewards):
    rewards = np.float32(rewards)[:, None]
    observation, ends = (np.zeros((*rewards.shape, 1), np.float32),), np.ones(rewards.shape, bool)
    return Transitions(observation, observation[0], None, rewards, observation, ends, ~ends)


def dqn_for(rows, **settings):
    sizes = {"num_envs": 1, "rollout_steps": rows, "buffer_size": 2 * rows, "warmup_steps": 0}
    return make_algorithm("dqn", UNIT, spaces.Discrete(1), hidden=[], **RAW, **sizes | settings)


@pytest.mark.slow
def test_errors_become_priorities_and_weights_undo_their_bias_by_the_end():
    dqn = dqn_for(4, priority_exponent=1.0, importance_exponent=0.0, updates_per_step=2)
    state = dqn.init(np.random.default_rng(0), 1)

    def error_is_reward(networks, batch, number, progress):
        return networks, batch.reward

    update = jax.jit(replay.update, static_argnums=(1, 2, 3))
    state, _ = update(dqn, error_is_reward, dqn.measure, 0, state, rollout_of([1, 1, 2, 4]), 0.0)
    assert np.array(state.replay.priorities.by_row) == pytest.approx([1, 1, 2, 4] + [0] * 4, 1e-3)
    for progress, mean in (0.0, (1 + 1 + 4 + 16) / 8), (1.0, 2):
        batches = jax.jit(replay.draw_batches, static_argnums=(3, 4))(
            dqn, state, state.key, 200, 0, progress
        )[1]
        assert batches.mean(batches.reward) == pytest.approx(mean, rel=0.02)


def test_priorities_move_with_their_rows_into_a_larger_buffer():
    small = replay.empty_replay(dqn_for(2), 1)
    for rewards in ([1, 2], [3, 4], [5, 6]):
        small = small.add(rollout_of(rewards))
    small = jax.tree.map(np.array, small)
    small.priorities.by_row[:] = small.transitions.reward == 4
    large = small.moved_into(replay.empty_replay(dqn_for(2, buffer_size=8), 1))
    drawn = jax.jit(type(large).sample, static_argnums=(2, 3))(large, jax.random.key(0), 50, 1, 1.0)
    assert set(np.array(drawn.reward)) == {4}


@pytest.mark.parametrize(("algo", "width"), [("td3", None), ("sac", None), ("sac", 8)])
def test_a_row_without_weight_teaches_the_critics_nothing(algo, width):
    own = {"critic_width": width} if algo == "sac" else {}
    algorithm = make_algorithm(algo, hidden=[], **own)
    networks = algorithm.init(np.random.default_rng(0), 1).networks
    inputs = algorithm.architecture.read(
        {"observation.mean": 0, "observation.scale": 1}, (np.float32([[1], [2]]),)
    )
    batch = replay.Batch(
        inputs, np.float32([[0], [1]]), None, inputs, None, None, weight=np.float32([2, 0])
    )
    loss = algorithm.critics.loss
    next_action = [batch.action] if width else []
    gradient = jax.jit(jax.grad(lambda *arguments: loss(*arguments, *next_action)[0]))
    critics = networks.critics.parameters.unpack()
    first, same, other = (
        jax.tree.leaves(gradient(critics, batch, np.float32(target)))
        for target in ([1, 1], [1, -3], [-3, 1])
    )
    assert all(map(np.array_equal, first, same)) and not all(map(np.array_equal, first, other))
