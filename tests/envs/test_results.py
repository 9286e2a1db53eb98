"""What environments really return is either used as it is, or refused by name."""

import sys
import types
from fractions import Fraction

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from pettingzoo import ParallelEnv
from support import UNIT, Counter, Crowd, OneStep, random_policy

import canter
from canter import CanterError
from canter.collect.checks import BoundsWatch
from canter.envs.adapters.gymnasium import GymnasiumEnvironment
from canter.envs.opening import Recipe
from canter.envs.source import find
from canter.envs.spaces import describe
from canter.policy.actions import ActionWriter
from canter.policy.batching import stack
from canter.policy.masks import flatten_mask

BYTES, PAIR = spaces.Box(0, 255, (2,), np.uint8), spaces.Box(-np.inf, np.inf, (2,))
GOOD = {"observation": [0.0], "reward": 0, "terminated": False, "truncated": False, "info": {}}


def stacked(space, *observations):
    return stack(describe(space, "observation"), observations)[0]


def outcomes_of(*changes):
    """One step of a copy for each."""
    envs = [Counter() for _ in changes]
    for env, own in zip(envs, changes, strict=True):
        env.step = lambda action, own=own: tuple((GOOD | own).values())
    environment = GymnasiumEnvironment(envs)
    environment.reset(range(len(envs)))
    return environment.step({"default": (np.zeros((len(envs), 1), np.float32),)})["default"][0]


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (BYTES, [0.0, 0.86], "holds 0.86.*uint8"),
        (BYTES, np.array([256, 0]), "holds 256.*uint8"),
        (BYTES, np.int8([-1, 0]), "holds -1.*uint8"),
        (BYTES, [np.nan, 0], "holds nan.*uint8"),
        (spaces.Discrete(2), 0.9, r"holds 0.9.*Discrete\(2\)"),
        (spaces.Discrete(2), 2**32, r"holds 4.29497e\+09"),
        (spaces.MultiDiscrete([2, 2]), [1, 0.5], "holds 0.5"),
        (PAIR, [1e300, 0], r"holds 1e\+300"),
        (PAIR, ["1", "2"], "no array of real numbers"),
        (PAIR, np.array([1j, 0]), "no array of real numbers"),
        (PAIR, [None, 0], "no array of real numbers"),
        (PAIR, [0, [1]], "no array of real numbers"),
        (PAIR, None, "it is None"),
        (PAIR, 0.0, r"has shape \(\).*shape \(2,\)"),
        (spaces.Dict(arm=BYTES), {"arm": [0.5, 0]}, r"observation\['arm'\] holds 0.5"),
    ],
)
def test_an_observation_that_a_cast_would_change_is_refused(space, observation, message):
    with pytest.raises(CanterError, match=message):
        stacked(space, space.sample(), observation)
    with pytest.raises(CanterError, match=message):
        random_policy(space, UNIT).act(observation)


def test_a_cast_that_changes_nothing_is_made():
    assert stacked(BYTES, [255.0, 0], np.array([True, False])).tolist() == [[255, 0], [1, 0]]
    assert stacked(spaces.Discrete(3), 2.0, np.uint64(1)).tolist() == [2, 1]
    assert stacked(PAIR, np.array([1, Fraction(1, 2)], object), (2, 3)).tolist() == [
        [1, 0.5],
        [2, 3],
    ]


@pytest.mark.parametrize(
    ("dtype", "values", "is_lost"),
    [
        (np.float64, [1.7e9, 1.7e9 + 1], True),
        (np.int64, [0, 2**24 + 3], True),
        (np.float64, [1e8, 2e8], False),
        (np.int64, [0, 2**24], False),
    ],
)
def test_coarse_rounding_to_float32_gets_a_warning(dtype, values, is_lost):
    space, warned = spaces.Box(0, 2**40, (), dtype), []
    BoundsWatch(warned.append).check(describe(space, "observation"), (stacked(space, *values),))
    assert ["float32" in text for text in warned] == [True] * is_lost


@pytest.mark.parametrize("mask", [[0, -np.inf], [0.5, 0.5], [np.nan, 1], [[1, [0]]], "ab"])
def test_a_mask_that_is_not_of_flags_is_refused(mask):
    with pytest.raises(CanterError, match="0 and 1"):
        flatten_mask(describe(spaces.Discrete(2), "action"), mask)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-(2**63), 2**63 - 1, (1,), np.int64),
        spaces.Box(-(2**31), 2**31 - 1, (1,), np.int32),
        spaces.Box(0, 2**24 + 3, (1,), np.int32),
        spaces.Box(0, 2**64 - 1, (1,), np.uint64),
        spaces.Box(0.1, 0.3, (1,), np.float64),
        spaces.Box(-np.inf, np.inf, (1,), np.float16),
        spaces.Box(0, 1, (1,), bool),
    ],
    ids=str,
)
def test_no_action_leaves_its_space(space):
    write = ActionWriter(describe(space, "action")).write
    for (actions,) in (
        each(np.float32([[-1e6], [-1], [1], [1e6]])) for each in (write, jax.jit(write))
    ):
        values = np.ravel(actions).tolist()
        assert all(space.low.item() <= value <= space.high.item() for value in values)
        assert (
            values == sorted(values)
            and values[0] < values[-1]
            and np.isfinite(np.float64(values)).all()
        )


def test_a_choice_with_a_large_start_is_exact_in_jax():
    write = ActionWriter(describe(spaces.Discrete(2, start=2**24 + 1), "action")).write
    assert jax.jit(write)(np.float32([[0], [1]]))[0].tolist() == [2**24 + 1, 2**24 + 2]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_network_that_overflows_gives_no_action():
    policy = random_policy(PAIR, UNIT, activation="relu", normalize_observations=False)
    policy._weights["trunk.0.weight"] *= 100
    with pytest.raises(CanterError, match=r"overflowed on an observation of size 3e\+38"):
        policy.act([3e38, -3e38])


def test_each_copys_results_are_converted_on_their_own():
    outcomes = outcomes_of(
        {"reward": 0, "terminated": np.array([True]), "info": {"is_success": np.array([1.0])}},
        {"reward": np.float32([2]), "truncated": 1, "info": None},
        {"reward": Fraction(1, 2), "terminated": None, "observation": np.array([[3]])[0]},
    )
    assert outcomes.reward.tolist() == [0, 2, 0.5] and outcomes.info[0] == {"is_success": 1}
    assert outcomes.terminated.tolist() == [True, False, False]
    assert outcomes.truncated.tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        *(({"reward": each}, "one number as reward") for each in (None, "1", 1j, [1, 2], {})),
        *(({"terminated": each}, "as terminated") for each in ("False", 0.5, np.zeros(2), np.nan)),
        ({"truncated": {"a": False}}, "as truncated"),
        ({"info": 1}, "a dict as info"),
        ({"terminated": True, "info": {"is_success": np.array([1, 0])}}, "is_success"),
    ],
)
def test_what_cannot_be_used_is_named(changes, message):
    with pytest.raises(CanterError, match=message):
        outcomes_of({}, changes)


def test_copies_that_write_to_one_buffer_are_read_in_turn():
    envs = [Counter(), Counter()]
    envs[1].buffer = envs[0].buffer
    environment = GymnasiumEnvironment(envs)
    environment.reset([0, 1])
    (step,) = environment.step({"default": (np.zeros((2, 1), np.float32),)}).values()
    assert step.outcomes.next_observation[0].tolist() == [[1], [2]]


def test_copies_with_different_actions_are_refused():
    with pytest.raises(CanterError, match="the same space"):
        GymnasiumEnvironment([OneStep(UNIT, spaces.Discrete(n), None) for n in (3, 2)])


def first_step(env):
    environment = Recipe(find(env)).open([0])
    actions = {
        name: ActionWriter(environment.behaviors[name].action_space).write(
            np.zeros((len(step.requests.agents), 1), np.float32)
        )
        for name, step in environment.reset([0]).items()
        if step.requests
    }
    return environment.step(actions)


@pytest.mark.parametrize(
    ("make", "place", "value", "message"),
    [
        (Crowd, 1, 0.0, "rewards as a dict by agent"),
        (Crowd, 1, {"walker_0": "x"}, "one number as reward"),
        (Crowd, 2, {"walker_0": np.ones(2)}, "as terminated"),
        (Crowd, 4, {"walker_0": 3}, "a dict as info"),
        (lambda: SyncVectorEnv([Counter]), 0, np.zeros((2, 1)), "one observation for each"),
        (lambda: SyncVectorEnv([Counter]), 1, 0.0, "one reward for each"),
        (lambda: SyncVectorEnv([Counter]), 3, np.zeros((1, 2), bool), "as truncated"),
    ],
)
def test_other_kinds_of_environment_name_the_field_too(make, place, value, message):
    env = make()
    step = env.step
    env.step = lambda actions: tuple(
        value if index == place else own for index, own in enumerate(step(actions))
    )
    with pytest.raises(CanterError, match=message):
        first_step(env)


class Old(Counter):
    def reset(self):
        return self.buffer


def from_old_gym(name, **members):
    return type(name, (), {"__module__": "gym.core", **members})()


@pytest.mark.parametrize(
    "make",
    [
        Old,
        lambda: gymnasium.wrappers.TimeLimit(Old(), 5),
        lambda: SyncVectorEnv([Old]),
        type("Named", (Counter,), {"reset": lambda self: self.buffer}),
        type("Alone", (Counter,), {"reset": lambda self, seed: self.buffer}),
        type("Four", (Counter,), {"step": lambda self, action: (self.buffer, 0, False, {})}),
        lambda: from_old_gym("Env"),
        lambda: OneStep(from_old_gym("Box"), UNIT, None),
        lambda: types.SimpleNamespace(reset=print, step=print),
    ],
)
def test_code_for_the_old_gym_gets_the_porting_advice(make):
    with pytest.raises(CanterError, match=r"To port code from the old Gym.*seed=None"):
        first_step(make)


def test_an_id_in_the_old_gyms_registry_gets_it_too(monkeypatch):
    monkeypatch.setitem(sys.modules, "gym", types.ModuleType("gym"))
    with pytest.raises(CanterError, match="To port code"):
        find("support:OldArm-v0")


class Race(ParallelEnv):
    """The hare ends at step 2 and the tortoise at step 5, but `agents` always has both."""

    possible_agents = agents = ("hare", "tortoise")

    def __init__(self, comes_back):
        self.comes_back = comes_back

    def observation_space(self, agent):
        return UNIT

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.time = 0
        return self.step(dict.fromkeys(self.agents), 0)[::4]

    def step(self, actions, passes=1):
        assert len(actions) == 2
        self.time += passes
        hare = self.time in (2, 5) if self.comes_back else self.time >= 2
        ended = {"hare": hare, "tortoise": self.time == 5}
        infos = {
            name: {"action_mask": [not own or bool(self.comes_back)] * 2}
            for name, own in ended.items()
        }
        if self.comes_back is None and self.time > 2:
            del ended["hare"]
        is_out = self.time > 2 and not self.comes_back
        rewards = {name: float(name == "tortoise" or not is_out) for name in ended}
        return dict.fromkeys(infos, (0,)), rewards, ended, {}, infos


def test_an_agent_that_is_still_listed_after_its_end_makes_no_more_episodes():
    policy = random_policy(UNIT, spaces.Discrete(2), separate_mask=True, frame_stack=2)
    for race in (Race(False), Race(None)):  # The second says no more of the hare.
        assert canter.evaluate(policy, race, episodes=1).returns == (2, 5)
    assert canter.evaluate(policy, Race(True), episodes=1).returns == (2, 3, 5)
