"""Tasks with known answers, for each algorithm through each collector."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from support import UNIT, OneStep, read_csv

import canter

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_plots")]

SMALL = {"hidden": [16], "quiet": True, "eval_every": 0, "learning_rate_schedule": "linear"}
ON_POLICY = {"num_envs": 8, "rollout_steps": 8, "steps": 9600, "learning_rate": 0.01}
ALGORITHMS = {
    "ppo": {"algo": "ppo", "epochs": 2, **ON_POLICY},
    "ppo-penalty": {"algo": "ppo", "objective": "penalty", "epochs": 2, **ON_POLICY},
    "a2c": {"algo": "a2c", **ON_POLICY},
    "td3": {
        "algo": "td3",
        "steps": 4000,
        "warmup_steps": 500,
        "batch_size": 64,
        "hidden": [32, 32],  # The critic must fit a curved surface for each side of the coin.
        "learning_rate": 0.01,
        "tau": 0.1,
        "exploration_noise": 0.3,
    },
}
ALGORITHMS["sac"] = ALGORITHMS["td3"] | {"algo": "sac"}
del ALGORITHMS["sac"]["exploration_noise"]
ALGORITHMS["sac-distributional"] = ALGORITHMS["sac"] | {"critic_width": 32}
ALGORITHMS["dqn"] = ALGORITHMS["sac"] | {"algo": "dqn", "prioritized_replay": True}


class Probe(canter.JaxEnvironment):
    """Defined once over `xp`, so that both collectors get the same task."""

    def reset(self, key):
        state = self.start(jax.random.bernoulli(key), jnp)
        return state, self.observe(state, jnp)

    def step(self, state, action, key):
        state, reward, terminated = self.move(state, action, jnp)
        return state, self.observe(state, jnp), reward, terminated

    def start(self, coin, xp):
        return xp.stack([coin, coin & False]).astype(np.float32)


class OnHost(gymnasium.Env):
    def __init__(self, probe):
        self.probe = probe
        self.observation_space, self.action_space = probe.observation_space, probe.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.probe.start(self.np_random.random() < 0.5, np)
        return self.probe.observe(self.state, np), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.state, reward, terminated = self.probe.move(self.state, action, np)
        return self.probe.observe(self.state, np), reward, terminated, False, {}


class Constant(Probe):
    """Reward 1 at every step, with nothing to see. It may really end after its first step."""

    observation_space = UNIT

    def __init__(self, terminates, action_space):
        self.terminates, self.action_space = terminates, action_space

    def observe(self, state, xp):
        return xp.zeros(1, np.float32)

    def move(self, state, action, xp):
        return state, 1.0, self.terminates


class DelayedPeak(Probe):
    """The first action is paid a step later, and should be (7, -1.5) or (2, -2.5) by a coin.

    The bounds are lopsided, observations are near 1000, and rewards are in the thousands.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Box(np.float32([0, -3]), np.float32([10, -1]))

    def observe(self, state, xp):
        return 1000 + state

    def move(self, state, action, xp):
        peak = xp.where(state[0] > 0, np.float32([7, -1.5]), np.float32([2, -2.5]))
        miss = xp.sum(((action - peak) / np.float32([5, 1])) ** 2)
        second = state[1] > 0
        return xp.stack([-miss, xp.ones_like(miss)]), xp.where(second, 1000 * state[0], 0), second


class Match(Probe):
    """See -1 or 1, and get reward 1 for answering with the same."""

    observation_space = action_space = spaces.Discrete(3, start=-1)

    def observe(self, state, xp):
        return (2 * state[0] - 1).astype(np.int32)

    def move(self, state, action, xp):
        return state, 1.0 * (action == self.observe(state, xp)), True


def train(probe, collector, name, **settings):
    env = (lambda: probe) if collector == "compiled" else (lambda: OnHost(probe))
    run = canter.train(env, **SMALL | ALGORITHMS[name] | settings)
    backend = "compiled" if collector == "compiled" else "gymnasium"
    assert f"env_backend: {backend}" in (run.run_dir / "config.yaml").read_text()
    return run


def through_each_collector(*names):
    """Collectors know nothing of SAC's critics, so one of them is enough for each kind."""
    only = {"sac": ["host"], "sac-distributional": ["compiled"]}
    cases = [(each, name) for name in names for each in only.get(name, ["compiled", "host"])]
    return pytest.mark.parametrize(("collector", "name"), cases)


@through_each_collector("ppo", "a2c", "td3", "sac", "sac-distributional", "dqn")
@pytest.mark.parametrize(("terminates", "value"), [(False, 10), (True, 1)])
def test_a_time_limit_is_no_end_and_termination_is(collector, name, terminates, value):
    probe = Constant(terminates, spaces.Discrete(2) if name == "dqn" else UNIT)
    run = train(probe, collector, name, gamma=0.9, max_episode_steps=5)
    last = read_csv(run.run_dir / "metrics.csv")[-1]
    assert float(last["value" if "value" in last else "q_value"]) == pytest.approx(value, rel=0.05)
    episodes = {(row["return"], row["length"]) for row in read_csv(run.run_dir / "episodes.csv")}
    assert episodes == {("1", "1") if terminates else ("5", "5")}


def test_distributional_critics_reach_values_far_beyond_the_return_of_any_episode():
    """Episodes return 1, and the time limit hides a value of 10."""
    probe = Constant(False, UNIT)
    run = train(probe, "host", "sac-distributional", gamma=0.9, max_episode_steps=1)
    assert float(read_csv(run.run_dir / "metrics.csv")[-1]["q_value"]) == pytest.approx(
        10, rel=0.05
    )


@through_each_collector("ppo", "ppo-penalty", "a2c", "td3", "sac", "sac-distributional")
def test_a_delayed_reward_leads_to_the_peak(collector, name):
    actions = train(DelayedPeak(), collector, name).policy.act_batch([[1001, 1000], [1000, 1000]])
    assert actions[:, 0] == pytest.approx([7, 2], abs=1)
    assert actions[:, 1] == pytest.approx([-1.5, -2.5], abs=0.2)


@through_each_collector("ppo", "ppo-penalty", "a2c", "sac", "dqn")
def test_discrete_spaces_with_an_offset(collector, name):
    run = train(Match(), collector, name)
    assert run.mean_return == 1
    assert [run.policy.act(-1), run.policy.act(1)] == [-1, 1]


@pytest.mark.parametrize("bound", [np.inf, np.finfo(np.float32).max])
def test_ppo_learns_without_bounds(bound):
    def make():
        return OneStep(UNIT, spaces.Box(-bound, bound, (1,)), lambda _, action: -abs(action[0] - 2))

    run = canter.train(make, **SMALL | ALGORITHMS["ppo"])
    assert run.policy.act([0])[0] == pytest.approx(2, abs=0.3)
