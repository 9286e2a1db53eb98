import jax
import numpy as np
import pytest
from gymnasium import spaces
from support import make_algorithm

from canter import CanterError
from canter.algorithms.td3 import TD3
from canter.collect.transitions import Transitions
from canter.learning.optimization import Packed
from canter.learning.replay.batches import Batch, draw_batches
from canter.policy.observations import Inputs

LARGEST = np.finfo(np.float32).max
RAW = {"normalize_observations": False, "normalize_rewards": False}


def linear(name, weights, bias):
    return {f"{name}.weight": np.float32(weights)[:, None], f"{name}.bias": np.float32([bias])}


# With no hidden layers: π(s) = tanh(s), Q₁ = s + 2a and Q₂ = 3 - a.
ACTOR = linear("head", [1], 0)
CRITICS = linear("q1.value", [1, 2], 0) | linear("q2.value", [0, -1], 3)
BATCH = Batch(
    inputs=Inputs(np.float32([[1], [2], [0]])),
    action=np.float32([[0.5], [-1], [0]]),
    reward=np.float32([1, 2, 3]),
    next_inputs=Inputs(np.float32([[0], [4], [0]])),
    discount=np.float32([0.9, 0.9, 0]),
    noise=np.float32([[-9], [1], [0]]),
)


def test_the_target_uses_the_lesser_target_critic_at_the_smoothed_action():
    td3 = make_algorithm("td3", hidden=[])
    networks = td3.init(np.random.default_rng(0), 1).networks
    networks = networks._replace(target_actor=Packed.of(ACTOR), target_critics=Packed.of(CRITICS))
    # ã is 0 - 0.5 (clipped noise), then 1 (clipped action). min Q is Q₁ = -1, then Q₂ = 2.
    assert np.array(td3.target(networks, BATCH)) == pytest.approx([1 - 0.9, 2 + 1.8, 3], rel=1e-5)


def test_losses():
    td3 = make_algorithm("td3", hidden=[])
    # Q₁ is 2, 0, 0 and Q₂ is 2.5, 4, 3.
    expected = (1 + 1 + 1) / 3 + (1.5**2 + 9 + 4) / 3
    loss, (errors, _) = td3.critics.loss(CRITICS, BATCH, np.ones(3))
    assert loss == pytest.approx(expected) and np.array(errors).tolist() == [1.5, 3, 2]
    expected = -(1 + 2 * np.tanh(1) + 2 + 2 * np.tanh(2)) / 3
    assert td3.actor_loss(ACTOR, CRITICS, BATCH) == pytest.approx(expected, rel=1e-5)


def test_a_saturated_actor_has_finite_gradients():
    gradient = jax.jit(jax.grad(make_algorithm("td3", hidden=[]).actor_loss))(
        linear("head", [1e4], 1e4), CRITICS, BATCH
    )
    assert all(np.isfinite(part).all() for part in gradient.values())


def test_the_actor_and_the_targets_wait_for_the_delay():
    td3 = make_algorithm(
        "td3", hidden=[], policy_delay=3, tau=0.25, learning_rate=0.01, critic_learning_rate=0.1
    )
    before = td3.init(np.random.default_rng(0), 1).networks
    step = jax.jit(td3.gradient_step)

    def moves(number):
        after, _ = step(before, BATCH, number, 0.0)
        vectors = [
            [part.vector for part in (each.actor[0], each.critics[0], *each[2:])]
            for each in (after, before)
        ]
        return [np.abs(new - old).max() for new, old in zip(*vectors, strict=True)]

    # Adam's first step moves each parameter by the learning rate.
    assert moves(1) == moves(2) == pytest.approx([0, 0.1, 0, 0], rel=1e-3)
    assert moves(3) == pytest.approx([0.01, 0.1, 0.0025, 0.025], rel=1e-3)


def rollout_of(values, action_size=1, terminated=False):
    """Observation, reward and action are all the given [T, B] values."""
    values = np.float32(values)
    observation, flags = values[..., None], np.ones(values.shape, bool)
    sample = observation.repeat(action_size, axis=-1)
    return Transitions(
        (observation,), sample, None, values, (observation + 1,), flags & terminated, flags
    )


def drawn_after(td3, *rollouts):
    state = td3.init(np.random.default_rng(0), rollouts[0].reward.shape[1])
    for rollout in rollouts:
        state = state._replace(replay=state.replay.add(rollout))
    size = td3.architecture.actions.continuous_size
    return jax.jit(draw_batches, static_argnums=(3, 4))(td3, state, state.key, 20, size)[1]


def test_smoothing_is_independent_for_each_element_and_scaled_to_the_bounds():
    td3 = make_algorithm("td3", action_space=spaces.Box(-10.0, 10.0, (2,)), rollout_steps=1, **RAW)
    noise = drawn_after(td3, rollout_of([[0]], action_size=2)).noise.reshape(-1, 2)
    (action,) = td3.architecture.actions.write(np.array(td3.smooth(noise * 0, noise)))
    assert action.std(axis=0) == pytest.approx([2, 2], rel=0.05)
    assert np.abs(action).max() == 5
    assert abs(np.corrcoef(action.T)[0, 1]) < 0.06


def test_exploration_noise_is_scaled_to_the_bounds():
    box = spaces.Box(np.float32([-10, 0]), np.float32([10, 1]))
    td3 = make_algorithm("td3", action_space=box, exploration_noise=0.05)
    rng, architecture = np.random.default_rng(0), td3.architecture
    distribution = architecture.predict(
        td3.acting(td3.init(rng, 1)).weights, (np.zeros((4000, 1)),)
    )
    sample = architecture.output.sample(distribution, rng.standard_normal((4000, 2)))
    assert architecture.actions.write(sample)[0].std(axis=0) == pytest.approx(
        [0.5, 0.025], rel=0.05
    )


@pytest.mark.parametrize(("added", "kept"), [(1, [1, 2]), (3, [3, 4, 5, 6])])
def test_replay_draws_whole_transitions_from_what_it_holds(added, kept):
    td3 = make_algorithm("td3", rollout_steps=2, buffer_size=4, **RAW)
    batch = drawn_after(td3, *(rollout_of([[2 * n + 1], [2 * n + 2]]) for n in range(added)))
    values, counts = np.unique(batch.reward, return_counts=True)
    assert values.tolist() == kept and counts.min() > 0.85 * counts.max()
    assert (batch.inputs.vector[..., 0] == batch.reward).all()
    assert (batch.next_inputs.vector[..., 0] == batch.reward + 1).all()
    assert (batch.action == 1).all(), "the critic must see the action that was taken"


@pytest.mark.parametrize(("terminated", "discount"), [(False, 0.99), (True, 0)])
def test_only_termination_stops_the_bootstrap(terminated, discount):
    td3 = make_algorithm("td3", rollout_steps=1, **RAW)
    batch = drawn_after(td3, rollout_of([[0]], terminated=terminated))
    assert np.array(batch.discount) == pytest.approx(discount)


@pytest.mark.slow
@pytest.mark.parametrize("num_envs", [1, 8])
def test_updates_per_step_do_not_depend_on_the_number_of_environments(num_envs):
    for ratio, updates in ((0.1, 21), (2.0, 420)):
        td3 = make_algorithm(
            "td3",
            hidden=[4],
            num_envs=num_envs,
            rollout_steps=3,
            warmup_steps=30,
            updates_per_step=ratio,
            buffer_size=240,
        )
        state, warming_up = td3.init(np.random.default_rng(0), num_envs), 0
        for _ in range(80 // num_envs):
            warming_up += 3 * num_envs * bool(td3.acting(state).warming_up)
            state, _ = jax.jit(TD3.update)(td3, state, rollout_of(np.ones((3, num_envs))), 0.0)
        assert 30 <= warming_up < 30 + 3 * num_envs
        assert state.networks.critics.optimizer_state.count == updates
        assert state.networks.actor.optimizer_state.count == updates // 2


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Discrete(2), "continuous actions.*Use sac"),
        (spaces.Box(-np.inf, np.inf, (1,)), "finite bounds"),
        (spaces.Box(-LARGEST, LARGEST, (1,)), "finite bounds"),
    ],
)
def test_unsuitable_actions_are_refused(space, message):
    with pytest.raises(CanterError, match=message):
        make_algorithm("td3", action_space=space)


def test_n_step_returns_stop_at_an_episodes_end_and_at_the_newest_row():
    settings = {"num_envs": 2, "rollout_steps": 2, "buffer_size": 8, "n_step": 3, "gamma": 0.5}
    td3, rollouts = make_algorithm("td3", **settings, **RAW), []
    for start in (1, 3, 5):  # The third overwrites the first.
        values = np.array([[start, 10 * start], [start + 1, 10 * start + 10]])
        rollouts.append(
            rollout_of(values)._replace(terminated=values == 40, truncated=values == 50)
        )
    batch = drawn_after(td3, *rollouts)
    columns = batch.inputs.vector, batch.reward, batch.next_inputs.vector, batch.discount
    assert np.unique(np.stack([np.ravel(part) for part in columns], 1), axis=0).tolist() == [
        [3, 3 + 4 / 2 + 5 / 4, 6, 1 / 8],
        [4, 4 + 5 / 2 + 6 / 4, 7, 1 / 8],
        [5, 5 + 6 / 2, 7, 1 / 4],
        [6, 6, 7, 1 / 2],
        [30, 30 + 40 / 2, 41, 0],
        [40, 40, 41, 0],
        [50, 50, 51, 1 / 2],
        [60, 60, 61, 1 / 2],
    ]
