import numpy as np
import pytest
from gymnasium import spaces
from support import random_policy

import canter
from canter.errors import CanterError
from canter.policy.actors import Actor, actor_for
from canter.policy.blocks.dense import Activation
from canter.policy.blocks.stacks import Stack
from canter.policy.noise import NormalRows

NUMBERS = spaces.Box(-np.inf, np.inf, (2, 3))
MIXED = spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.Discrete(3)])


@pytest.mark.parametrize("head", ["free_std", "state_std", "squashed", "bounded"])
@pytest.mark.parametrize("action_space", [spaces.Box(-1, 1, (2,)), spaces.Discrete(3), MIXED])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"hidden": ()},
        {"hidden": (5, 4), "activation": "swish", "normalize_observations": False},
    ],
)
def test_the_quick_actors_give_what_the_architecture_does(head, action_space, options):
    policy, rng = random_policy(NUMBERS, action_space, head, **options), np.random.default_rng(0)
    architecture, weights = policy._architecture, policy._weights
    if "log_std" in weights:
        weights["log_std"] = rng.normal(size=weights["log_std"].shape).astype(np.float32)
    observation = (100 * rng.standard_normal((3, 2, 3), np.float32),)  # Some are clipped.
    noise = rng.standard_normal((3, architecture.output.noise_size), np.float32)
    actor = actor_for(architecture, weights, rows=3)
    assert type(actor) is not Actor

    own, expected = actor.predict(observation), architecture.predict(weights, observation)
    np.testing.assert_equal(tuple(own), tuple(expected))
    np.testing.assert_equal(actor.sample(own, noise), architecture.output.sample(expected, noise))


def test_a_quick_actor_heeds_a_mask():
    policy = random_policy(NUMBERS, spaces.Discrete(3))
    assert [policy.act(np.ones((2, 3)), mask=row) for row in np.eye(3)] == [0, 1, 2]


def test_rows_of_noise_are_the_generators_own_with_none_repeated_or_left_out():
    rows, counts = NormalRows(np.random.default_rng(0), 500), [1, 7, 3, 20, 1, 8]
    expected = np.random.default_rng(0).standard_normal((sum(counts), 500), np.float32)
    np.testing.assert_equal(np.concatenate([rows.take(count) for count in counts]), expected)


class Doubling(Activation):
    def extend(self, parameters, stack, inputs):
        return Stack(2 * super().extend(parameters, stack, inputs).output())


def test_a_new_block_is_neither_skipped_in_acting_nor_exported(monkeypatch):
    actions, seen = spaces.Box(-np.inf, np.inf, (2,)), np.ones((2, 3))
    plain = random_policy(NUMBERS, actions)
    before, bias = plain.act(seen), plain._weights["head.bias"]
    monkeypatch.setattr("canter.policy.architecture.Activation", Doubling)
    policy = random_policy(NUMBERS, actions)
    assert policy.act(seen) - bias == pytest.approx(2 * (before - bias), rel=1e-5)
    with pytest.raises(CanterError, match="Doubling block"):
        canter.export(policy, "a.onnx")
