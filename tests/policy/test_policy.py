import numpy as np
import pytest
from gymnasium import spaces
from support import UNIT, random_policy

from canter import CanterError
from canter.envs.spaces import describe
from canter.policy.actions import ActionWriter
from canter.policy.blocks.stacks import ACTIVATIONS
from canter.policy.observations import MEAN, SCALE, ObservationReader

VECTOR = spaces.Box(-5.0, 5.0, (3,))
LARGEST = np.finfo(np.float32).max


def write(space, *samples):
    (actions,) = ActionWriter(describe(space, "action")).write(np.array(samples, np.float32))
    return actions.tolist()


def test_each_dimension_is_scaled_to_its_own_bounds():
    box = spaces.Box(np.float32([0, -3]), np.float32([10, -1]))
    assert write(box, [-1, 1], [0, 0], [0.5, -7]) == [[0, -1], [5, -2], [7.5, -3]]


def test_unbounded_dimensions_are_not_scaled():
    box = spaces.Box(np.float32([-np.inf, -LARGEST, 2]), np.float32([np.inf, LARGEST, np.inf]))
    assert write(box, [3, -4, 0.5], [0, 0, -1]) == [[3, -4, 2.5], [0, 0, 2]]


def test_discrete_actions_and_observations_keep_their_offset():
    space = spaces.Discrete(3, start=-1)
    assert write(space, [0], [1], [2]) == [-1, 0, 1]
    reader = ObservationReader(describe(space, "observation"), normalize=True)
    assert (reader.read({}, (np.int32([-1, 0, 1]),)).vector == np.eye(3)).all()


def test_observations_are_standardized_and_limited():
    reader = ObservationReader(describe(UNIT, "observation"), normalize=True)
    weights = {MEAN: np.float32([1000]), SCALE: np.float32([0.5])}
    observation = (np.float32([[1004], [0]]),)
    assert reader.read(weights, observation).vector.tolist() == [[2], [-10]]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("relu", [0, 2]), ("tanh", [-0.761594, 0.964028]), ("swish", [-0.268941, 1.761594])],
)
def test_activations(name, expected):
    assert ACTIVATIONS[name](np.float32([-1, 2])) == pytest.approx(expected, rel=1e-5)


def test_act_and_act_batch_agree():
    policy = random_policy(VECTOR, spaces.Box(-2.0, 3.0, (2,)))
    observations = np.random.default_rng(0).normal(size=(5, 3))
    one_by_one = [policy.act(observation.tolist()) for observation in observations]
    assert policy.act_batch(observations) == pytest.approx(np.array(one_by_one), abs=1e-5)


def test_a_discrete_action_is_a_plain_int():
    assert type(random_policy(spaces.Discrete(4), spaces.Discrete(2)).act(3)) is int


def test_sampling_varies_and_a_seed_repeats_it():
    policy = random_policy(VECTOR, spaces.Box(-np.inf, np.inf, (1,)))

    def sample(seed):
        policy.reset(seed=seed)
        return [policy.act([0, 0, 0], deterministic=False)[0] for _ in range(5)]

    assert sample(1) == sample(1) != sample(2)
    assert len(set(sample(1))) == 5


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (VECTOR, np.zeros(4), r"shape \(4,\).*shape \(3,\)"),
        (VECTOR, np.zeros((2, 3)), "act_batch takes several"),
        (VECTOR, (np.zeros(3), {}), "not the pair that env.reset returns"),
        (VECTOR, [0, np.nan, 0], "NaN"),
        (spaces.Discrete(3), 3, r"not in Discrete\(3\)"),
    ],
)
def test_a_bad_observation_is_refused(space, observation, message):
    with pytest.raises(CanterError, match=message):
        random_policy(space, UNIT).act(observation)
