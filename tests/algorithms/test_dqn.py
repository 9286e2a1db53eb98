import jax
import numpy as np
import pytest
from gymnasium import spaces
from support import UNIT, make_algorithm

from canter import CanterError
from canter.learning.optimization import Packed
from canter.learning.replay.batches import Batch
from canter.policy.actors import actor_for
from canter.policy.observations import Inputs

PLAIN = {"hidden": [], "normalize_observations": False}


def constant(values):
    """A network whose Q-values are the same in every state."""
    return {"head.weight": np.zeros((1, len(values)), np.float32), "head.bias": np.float32(values)}


def batch_of(action, next_mask=None, weight=None):
    rows = len(action)
    now = Inputs(np.zeros((rows, 1), np.float32))
    after = now._replace(mask=None if next_mask is None else np.array(next_mask, bool))
    rewards, discounts = np.ones(rows, np.float32), np.full(rows, 0.5, np.float32)
    return Batch(now, np.float32(action), rewards, after, discounts, None, weight=weight)


def dqn_with(action_space, online, target, **settings):
    dqn = make_algorithm("dqn", UNIT, action_space, **PLAIN, **settings)
    networks = dqn.init(np.random.default_rng(0), 1).networks
    online = networks.online.with_parameters(constant(online))
    return dqn, networks._replace(online=online, target=Packed.of(constant(target)))


def test_the_online_network_picks_an_allowed_action_and_the_target_network_values_it():
    dqn, networks = dqn_with(spaces.Discrete(3), online=[1, 3, 2], target=[90, 10, 20])
    batch = batch_of([[0], [0]], next_mask=[[1, 1, 1], [1, 0, 1]])
    assert np.array(dqn.target(networks, batch)).tolist() == [1 + 10 / 2, 1 + 20 / 2]


def test_with_several_choices_q_is_a_sum_and_each_is_maximised_alone():
    choices = spaces.MultiDiscrete([2, 3])
    dqn, networks = dqn_with(choices, online=[0, 1, 5, 3, 4], target=[7, 2, 10, 30, 50])
    batch = batch_of([[0, 1], [1, 2]], weight=np.float32([1.5, 0.5]))
    assert np.array(dqn.target(networks, batch)).tolist() == [1 + (2 + 10) / 2] * 2
    loss, errors = dqn.loss(networks.online.parameters.unpack(), batch, np.float32([1, 1]))
    assert np.array(errors).tolist() == [0 + 3 - 1, 1 + 4 - 1]
    assert loss == pytest.approx((1.5 * 4 + 0.5 * 16) / 2)


def test_a_step_moves_only_the_action_that_was_taken_and_the_target_follows():
    rates = {"learning_rate": 0.1, "tau": 0.25}
    dqn, before = dqn_with(spaces.Discrete(2), online=[0, 0], target=[4, 4], **rates)
    after, _ = jax.jit(dqn.gradient_step)(before, batch_of([[1]]), 1, 0.0)
    assert np.array(after.online.parameters.unpack()["head.bias"]) == pytest.approx([0, 0.1], 1e-3)
    assert np.array(after.target.unpack()["head.bias"]) == pytest.approx([3, 3.025], 1e-4)


@pytest.mark.parametrize(
    ("mask", "chances"),
    [
        ([1, 1, 1, 1], [0.1, 0.1, 0.7, 0.1]),
        ([1, 0, 0, 1], [0.2, 0, 0, 0.8]),
        (None, [0.1, 0.1, 0.7, 0.1]),
    ],
)
def test_exploration_is_epsilon_greedy_among_the_allowed_actions(mask, chances):
    architecture = make_algorithm("dqn", UNIT, spaces.Discrete(4), **PLAIN).architecture
    weights, rows = constant([-3, 0, 5, 4.999]) | {"epsilon": np.float32([0.4])}, 20_000
    observation = (np.zeros((rows, 1), np.float32),)
    observation += () if mask is None else (np.tile(np.array(mask, bool), (rows, 1)),)
    actor = actor_for(architecture, weights, rows)
    noise = np.random.default_rng(0).standard_normal((rows, 8), np.float32)
    drawn = actor.act(observation, noise).sample[:, 0].astype(int)
    assert np.bincount(drawn, minlength=4) / rows == pytest.approx(chances, abs=0.01)
    assert (np.array(chances)[drawn] > 0).all()
    always_random = actor_for(architecture, weights | {"epsilon": np.float32([1])}, rows)
    assert (always_random.act(observation, None).sample == np.argmax(chances)).all()


def test_epsilon_falls_with_the_steps_learned_from():
    schedule = {"initial_epsilon": 0.9, "final_epsilon": 0.1, "epsilon_steps": 1000}
    dqn = make_algorithm("dqn", UNIT, spaces.Discrete(2), updates_per_step=0.5, **schedule)
    state = dqn.init(np.random.default_rng(0), 1)
    later = [state._replace(updates=np.int32(count)) for count in (0, 125, 500, 9000)]
    found = [dqn.acting(each).weights["epsilon"][0] for each in later]
    assert found == pytest.approx([0.9, 0.7, 0.1, 0.1])


def test_continuous_actions_are_refused():
    with pytest.raises(CanterError, match=r"needs discrete actions.*Use sac"):
        make_algorithm("dqn", UNIT, spaces.Tuple([UNIT, spaces.Discrete(2)]))
