from collections import OrderedDict
from contextlib import nullcontext

import numpy as np
import pytest
from gymnasium import spaces
from support import UNIT, random_policy

from canter import CanterError
from canter.envs.spaces import describe
from canter.policy.masks import check_mask_shape, flatten_mask

MIXED = spaces.Dict({"a": spaces.Discrete(2), "b": UNIT, "c": spaces.MultiDiscrete([1, 2])})


@pytest.mark.parametrize(
    ("space", "mask"),
    [
        (MIXED, [1, 0, 1, 0, 1]),
        (MIXED, {"c": ([1], [0, 1]), "a": np.int8([1, 0])}),
        (spaces.Tuple([UNIT, spaces.Discrete(2), spaces.Discrete(3)]), (None, [1, 0], [1, 0, 1])),
        (spaces.MultiDiscrete([2, 3]), (np.int8([1, 0]), np.int8([1, 0, 1]))),
    ],
)
def test_a_mask_may_be_flat_or_nested(space, mask):
    assert flatten_mask(describe(space, "action"), mask).tolist() == [1, 0, 1, 0, 1]


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (MIXED, [1, 0], "has 2 entries.*needs 5"),
        (MIXED, [1, 1, 1, 0, 0], "allows no action"),
        (MIXED, {"d": [1]}, "not in Dict"),
        (UNIT, [1], "applies to discrete actions"),
    ],
)
def test_a_bad_mask_is_refused(space, mask, message):
    with pytest.raises(CanterError, match=message):
        random_policy(UNIT, space).act([0], mask=mask)


def test_one_legal_action_of_1400_has_no_entropy_and_survives_the_warm_up():
    policy = random_policy(UNIT, spaces.Discrete(1400), separate_mask=True)
    architecture, masks = policy._architecture, np.eye(1400, dtype=bool)[[7, 1399]]
    distribution = architecture.predict(policy._weights, (np.zeros((2, 1), np.float32), masks))
    assert (distribution.entropy() == 0).all() and (
        distribution.kl_divergence(distribution) == 0
    ).all()
    noise = np.random.default_rng(0).standard_normal((2, 2800), np.float32)
    assert architecture.output.uniform_sample(distribution, noise).tolist() == [[7], [1399]]
    with pytest.raises(CanterError, match="trained with action masks"):
        policy.act([0])


def test_the_order_of_a_dicts_keys_does_not_matter():
    parts = [("z", spaces.Box(-1, 1, (2,))), ("a", spaces.Box(-1, 1, (2,)))]
    one, other = (random_policy(spaces.Dict(OrderedDict(p)), UNIT) for p in (parts, parts[::-1]))
    action = one.act({"z": [1, 0], "a": [0, 0]})
    assert action == other.act({"a": [0, 0], "z": [1, 0]}) != one.act({"z": [0, 0], "a": [1, 0]})


def test_a_mask_may_be_nested_as_deeply_as_gymnasium_nests_it():
    space = describe(spaces.MultiDiscrete([[2, 2], [3, 2]]), "action")
    mask = tuple(tuple(map(np.int8, row)) for row in [([1, 0], [0, 1]), ([0, 0, 1], [1, 1])])
    assert flatten_mask(space, mask).tolist() == [1, 0, 0, 1, 0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    ("space", "shape", "is_clear"),
    [
        (spaces.MultiDiscrete([3, 3]), (2, 3), True),
        (spaces.MultiDiscrete([3, 3]), (1, 6), True),
        (spaces.MultiDiscrete([3, 3]), (3, 2), False),
        (spaces.MultiDiscrete([4, 4]), (2, 2, 2), True),
        (spaces.MultiBinary(4), (4, 2), True),
        (spaces.MultiBinary(4), (2, 4), False),
        (spaces.Tuple([spaces.Discrete(3)] * 2), (3, 2), False),
        (spaces.Discrete(6), (3, 2), True),
    ],
)
def test_a_mask_with_a_column_for_each_choice_is_refused(space, shape, is_clear):
    acted, mask = describe(space, "action"), np.ones(shape, bool)
    seen = describe(spaces.Dict(action_mask=spaces.MultiBinary(shape)), "observation")
    for read in (
        lambda: flatten_mask(acted, mask),
        lambda: flatten_mask(acted, mask.tolist()),
        lambda: check_mask_shape(seen, acted),
    ):
        with nullcontext() if is_clear else pytest.raises(CanterError, match="transpose"):
            read()
