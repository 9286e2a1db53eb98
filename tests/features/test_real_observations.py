"""Guesses about an observation are checked against real ones, and no value changes in silence."""

import gymnasium
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from support import TINY, UNIT, OneStep, random_policy

import canter
from canter.envs.spaces import describe
from canter.policy.evidence import Questions
from canter.policy.set_settings import USUAL_SETS

pytestmark = pytest.mark.usefixtures("no_plots")
RNG = np.random.default_rng(0)
LEARNING = TINY | {"learning_rate": 0.02, "steps": 640, "final_episodes": 30, "quiet": True}
NORTHING = 5_400_000.0  # Float32 has steps of half a metre here.


def answer(samples, low=-np.inf, high=np.inf):
    leaf = describe(spaces.Box(low, high, samples.shape[1:], np.float64), "observation")
    return Questions(images=True, offsets=True).answered(
        leaf, (samples.astype(np.float64),), USUAL_SETS.layout(leaf)
    )


def blobs(noise=0.0):
    cells, centers = np.indices((32, 32))[None], RNG.uniform(8, 24, (64, 2, 1, 1))
    return np.exp(-((cells - centers) ** 2).sum(axis=1) / 8) + noise * RNG.normal(size=(64, 32, 32))


def test_a_declared_image_is_a_table_if_its_columns_mean_different_things():
    scales = np.where(np.arange(32) == 0, 1e6, 0.01)
    assert answer(RNG.normal(size=(64, 32, 32)) * scales).is_image is False
    assert answer(RNG.normal(size=(64, 32, 32)) * scales[:, None]).is_image is False
    assert answer(RNG.normal(size=(64, 32, 32)).cumsum(axis=1)).is_image is False  # Prices.
    for picture in (blobs(), blobs(noise=0.2), np.zeros((64, 32, 32))):
        assert answer(picture).is_image is None


def test_a_declared_table_is_an_image_if_it_holds_a_board():
    assert answer(RNG.integers(2, size=(64, 3, 8, 8))).is_image is True
    assert answer(RNG.integers(-1, 2, size=(64, 6, 7))).is_image is True
    assert answer(RNG.normal(size=(64, 3, 8, 8))).is_image is None
    assert answer(RNG.integers(2, size=(64, 30, 6))).is_image is None


def test_only_a_number_that_would_lose_its_changes_gets_an_offset():
    changes = RNG.uniform(size=64)
    columns = [
        NORTHING + changes,
        48.85 + 1e-5 * changes,
        1e9 + 0 * changes,
        1e6 * changes,
        changes,
        1.7e9 + 0 * changes,  # A clock that has not ticked yet, unlike the marker 1e9.
    ]
    offset = answer(np.stack(columns, axis=1)).offset
    assert offset == pytest.approx((NORTHING, 48.85, 0, 0, 0, 1.7e9), rel=1e-6)


class Position(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 1e7, (1,), np.float64), spaces.Discrete(2)

    def __init__(self, start=NORTHING):
        self.start = start

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = self.np_random.integers(2)
        return np.array([self.start + 0.2 * self.side]), {}

    def step(self, action):
        return np.array([self.start]), float(action == self.side), True, False, {}


@pytest.mark.slow
def test_a_large_offset_keeps_its_digits_on_every_route():
    both = np.array([[NORTHING], [NORTHING + 0.2]])
    canter.train(Position, workers=1, out="run", **LEARNING | {"steps": 320})
    run = canter.resume("run", steps=640, env=Position, workers=0)
    assert run.mean_return == 1 and run.policy.act_batch(both).tolist() == [0, 1]
    model = onnxruntime.InferenceSession(canter.export("run", "a.onnx"))
    assert model.run(None, {"observation": both})[0].tolist() == [0, 1]

    assert canter.evaluate(run.policy, Position, episodes=200, record="shown.npz").mean_return == 1
    assert np.unique(np.load("shown.npz")["observations"]) == pytest.approx(
        both[:, 0], abs=1e-6, rel=0
    )
    assert canter.imitate(Position, "shown.npz", hidden=[8], quiet=True).mean_return == 1
    assert canter.train(Position, init_from="run", **LEARNING | {"steps": 32}).mean_return == 1

    np.savez("rounded.npz", observations=both.repeat(20, 0).astype(np.float32), actions=[0] * 40)
    with pytest.raises(canter.CanterError, match="has been rounded to float32"):
        canter.imitate(lambda: Position(start=NORTHING + 0.1), "rounded.npz")
    with pytest.raises(canter.CanterError, match=r"not where it was in .*run"):
        canter.train(lambda: Position(start=NORTHING / 2), init_from="run", **LEARNING)


@pytest.mark.slow
def test_an_offset_is_found_in_a_number_that_changes_only_between_episodes():
    class Site(Position):
        def reset(self, *, seed=None, options=None):
            self.place = super().reset(seed=seed)[0] + self.np_random.uniform(0, 0.1)
            return self.place, {}

        def step(self, action):
            return self.place, 0.0, False, False, {}

    given = LEARNING | {"steps": 32, "max_episode_steps": 200, "final_episodes": 1, "eval_every": 0}
    policy = canter.train(lambda: Site(start=900_000.0), **given).policy
    assert policy._architecture.observation_space.offset == pytest.approx([900_000], abs=0.3)


@pytest.mark.slow
def test_an_agent_finds_the_offset_too():
    env = Position()
    agent = canter.Agent(
        env.observation_space, env.action_space, rollout_steps=32, learning_rate=0.02, hidden=[8]
    )
    for seed in range(640):
        if seed == 10:  # Before it has seen enough to decide.
            agent.save("agent")
            agent = canter.Agent.load("agent")
        observation, reward, *ends, _ = env.step(agent.act(env.reset(seed=seed)[0]))
        agent.observe(reward, observation, *ends)
    agent.save("agent")
    assert (
        agent.steps == 640
        and canter.evaluate(canter.Agent.load("agent").policy, env).mean_return == 1
    )


def test_check_reads_a_board_as_training_does():
    class Board(OneStep):
        def reset(self, *, seed=None, options=None):
            self.observation = RNG.integers(2, size=(3, 8, 8))
            return self.observation, {}

    found = canter.check(Board(spaces.Box(-np.inf, np.inf, (3, 8, 8)), UNIT, lambda *_: 1))
    assert found.observations == {"observation": "an image of 8 x 8 (3 channels, first)"}


@pytest.mark.parametrize(
    ("space", "value"),
    [
        (spaces.Box(0, 9, (1,), int), 0.5),
        (spaces.MultiBinary(1), 0.5),
        (spaces.Box(0, 9, (1,), np.int8), 300),
    ],
)
def test_a_value_that_a_box_of_integers_cannot_hold_is_an_error(space, value):
    policy = random_policy(space, UNIT)
    assert policy.act([1.0]) == policy.act([1])
    with pytest.raises(canter.CanterError, match=f"holds {value}"):
        policy.act([value])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.MultiDiscrete([3]), "a value outside"),
        (spaces.Box(0, 9, (1,), np.int32), "a value that int32 cannot hold"),
        (spaces.Box(0, 255, (1,), np.uint8), "is uint8 and cannot hold"),
    ],
)
def test_compiled_code_casts_nothing_in_silence(space, message):
    class Fractional(canter.JaxEnvironment):
        observation_space, action_space, max_episode_steps = space, UNIT, 5

        def reset(self, key):
            return jnp.zeros(1), jnp.zeros(1)

        def step(self, state, action, key):
            return state, state + 0.9, jnp.float32(0), jnp.array(False)

    with pytest.raises(canter.CanterError, match=message):
        canter.train(Fractional, **LEARNING | {"eval_every": 0})
