"""Tasks that can only be learned if the feature works."""

import json

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from support import UNIT, Counter, Crowd, OneStep, read_csv

import canter
from canter import CanterError
from canter.cli.main import main
from canter.config.yaml_files import read_file

pytestmark = pytest.mark.usefixtures("no_plots")

QUICK = {"hidden": [32], "quiet": True, "eval_every": 0, "learning_rate": 5e-3}
OFF_POLICY = {"steps": 2500, "warmup_steps": 500, "batch_size": 32, "tau": 0.05, "gamma": 0.5}
SETTINGS = {
    "ppo": {"steps": 5120, "rollout_steps": 16, "batch_size": 64, "epochs": 4},
    "a2c": {"steps": 12800, "rollout_steps": 8},
    "td3": OFF_POLICY | {"exploration_noise": 0.5},
    "sac": OFF_POLICY,
}


def train(env, algo, **settings):
    return canter.train(env, algo=algo, **QUICK | SETTINGS[algo] | settings)


class LampAndSwitch(OneStep):
    """The answer is whether the lamp's side in the picture equals the switch in the vector."""

    def __init__(self, action_space):
        screen = spaces.Box(0, 255, (6, 6, 1), np.uint8)
        super().__init__(spaces.Dict({"screen": screen, "switch": UNIT}), action_space, self.pay)

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        side, switch, row = self.np_random.integers([2, 2, 6])
        screen = np.zeros((6, 6, 1), np.uint8)
        screen[row, 5 * side], self.answer = 255, side == switch
        self.observation = {"screen": screen, "switch": np.float32([switch])}
        return self.observation, {}

    def pay(self, observation, action):
        return (np.ravel(action)[0] > 0) == self.answer


@pytest.mark.parametrize(
    ("algo", "action_space"),
    [("ppo", spaces.Discrete(2)), ("ppo", UNIT), ("sac", spaces.Discrete(2)), ("td3", UNIT)],
)
def test_a_task_that_needs_both_the_image_and_the_vector(algo, action_space):
    run = train(lambda: LampAndSwitch(action_space), algo, learning_rate=2e-3, final_episodes=100)
    assert run.mean_return >= 0.95


@pytest.mark.parametrize("algo", ["ppo", "a2c", "sac"])
def test_mixed_actions(algo):
    def pay(side, action):
        dial, (lever, flags) = action["dial"][0], action["rest"]
        return (
            (lever == 2 * side - 1)
            + (flags == [side, 1 - side]).sum()
            - abs(dial - 2 - 6 * side) / 5
        )

    rest = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)])
    actions = spaces.Dict({"dial": spaces.Box(0, 10, (1,)), "rest": rest})
    assert train(lambda: OneStep(spaces.Discrete(2), actions, pay), algo).mean_return > 2.8


class Auction(OneStep):
    """The higher the better, among the three bids of 30 that are allowed. Others are an error."""

    def __init__(self, in_observation):
        bids = spaces.MultiBinary(30)
        observations = spaces.Dict({"action_mask": bids}) if in_observation else UNIT
        super().__init__(observations, spaces.Discrete(30), self.pay)

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        self.mask = np.int8(self.np_random.permutation(30) < 3)
        given = {"action_mask": self.mask}
        self.observation = np.zeros(1) if self.observation_space is UNIT else given
        return self.observation, given if self.observation_space is UNIT else {}

    def pay(self, observation, action):
        assert self.mask[action]
        return (action - np.flatnonzero(self.mask)[-1]) / 10


@pytest.mark.parametrize(
    ("algo", "in_observation"), [("ppo", True), ("a2c", False), ("sac", False)]
)
def test_masks_hold_in_training_evaluation_and_export(algo, in_observation):
    run = train(lambda: Auction(in_observation), algo, final_episodes=100, eval_every=1000)
    assert run.mean_return > -0.15  # A legal bid at random loses 0.78.
    session = onnxruntime.InferenceSession(canter.export(run.policy, "policy.onnx"))
    feed = {"observation.action_mask": np.eye(30, dtype=np.float32)}
    if not in_observation:
        feed = {"observation": np.zeros((30, 1), np.float32), "action_mask": feed.popitem()[1]}
    assert session.run(None, feed)[0].tolist() == list(range(30))


class Remember(canter.JaxEnvironment):
    """A picture is bright or dark at first, then blank, and only then is the answer paid."""

    observation_space = spaces.Box(0, 1, (5, 5))
    action_space = spaces.Discrete(2)

    def reset(self, key):
        coin = jax.random.bernoulli(key)
        return (coin, jnp.zeros((), bool)), jnp.full((5, 5), 0.5 + 0.5 * coin)

    def step(self, state, action, key):
        coin, second = state
        return (
            (coin, jnp.ones((), bool)),
            jnp.zeros((5, 5)),
            1.0 * (second & (action == coin)),
            second,
        )


@pytest.mark.parametrize(("algo", "backend"), [("sac", "compiled"), ("ppo", "gymnasium")])
def test_frame_stacking_gives_a_memory(algo, backend):
    run = train(Remember, algo, frame_stack=2, env_backend=backend, steps=1500, learning_rate=1e-3)
    assert run.mean_return == 1


@pytest.mark.parametrize(("algo", "workers"), [("ppo", 2), ("sac", 0)])
def test_agents_that_join_and_leave_with_a_policy_for_each_kind(algo, workers, capsys):
    more = {"steps": 3 * SETTINGS[algo]["steps"], "learning_rate": 0.01}
    # The walkers see the same and have different futures, so a far horizon only adds noise.
    run = train(Crowd, algo, workers=workers, out="run", gamma=0.5, **more)
    returns = {name: figures["mean_return"] for name, figures in run.by_policy.items()}
    assert algo == "ppo" or read_file("run/config.yaml")["rollout_steps"] == 2 * 50
    assert returns == {"walker": (2 + 5) / 2, "flyer": 3}
    lengths = {(row["policy"], row["length"]) for row in read_csv(run.run_dir / "episodes.csv")}
    assert lengths == {("walker", "2"), ("walker", "5"), ("flyer", "3")}
    assert canter.load("run", name="flyer").act([3, 3]) == canter.load("run", name="walker_1").act(
        [4]
    )
    with pytest.raises(CanterError, match="walker, flyer"):
        canter.load("run")
    assert main(["eval", "run", "--episodes", "2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["by_policy"]["walker"]["mean_return"] == 3.5


def test_a_ready_vector_environment_is_judged_by_its_training_episodes():
    class Fading(Counter):
        steps = 0

        def step(self, action):
            self.steps += 1
            observation, _, *rest = super().step(action)
            return observation, -self.steps, *rest

    envs = gymnasium.vector.SyncVectorEnv([Fading] * 4)
    run = train(envs, "ppo", steps=1280, out="run")
    best, last = (canter.load("run", which).act([1]) for which in ("best", "last"))
    assert best != last and read_file("run/config.yaml")["num_envs"] == 4 and not envs.closed
    assert run.mean_return < -900
    with pytest.raises(CanterError, match="num_envs is 2, but the vector environment has 4"):
        train(envs, "ppo", num_envs=2)


def test_an_environment_that_cannot_be_sent_runs_in_this_process(capsys):
    unpicklable = (number for number in range(3))
    run = train(lambda: unpicklable and Counter(), "ppo", steps=128, workers=2)
    assert "without workers" in capsys.readouterr().err
    assert read_file(run.run_dir / "config.yaml")["workers"] == 0


def test_clipped_rewards_are_learned_and_true_ones_reported():
    run = train(lambda: OneStep(UNIT, UNIT, lambda *_: 50), "ppo", clip_rewards=True)
    last = read_csv(run.run_dir / "metrics.csv")[-1]
    assert float(last["value"]) == pytest.approx(1, abs=0.05)
    assert run.mean_return == float(last["mean_return"]) == 50


def test_a_callback_gets_each_row_and_can_stop_the_run():
    seen = []

    def callback(metrics):
        seen.append(metrics)
        return metrics["step"] >= 384

    run = train(Counter, "ppo", callback=callback, eval_every=10_000)
    rows = read_csv(run.run_dir / "metrics.csv")
    assert [row["step"] for row in seen] == [128, 256, 384] and run.steps == 384
    assert seen[-1].keys() == rows[-1].keys() and rows[-1]["eval_return"] == "3"


def test_a_users_own_encoder():
    def init(key, observations):
        return {"weight": jax.random.normal(key, (1, 8)), "nested": [jnp.zeros(())]}

    def apply(parameters, observations):  # The sign of this product is the answer.
        product = observations["x"][:, :1] * observations["x"][:, 1:]
        return jnp.tanh(product @ parameters["weight"] + parameters["nested"][0])

    def make():
        observations = spaces.Dict({"x": spaces.Box(-9, 9, (2,))})
        return OneStep(
            observations, spaces.Discrete(2), lambda seen, act: act == (seen["x"].prod() > 0)
        )

    run = train(make, "ppo", encoder=(init, apply), hidden=[], out="run", steps=1280)
    policy = canter.load("run", encoder=(init, apply))
    assert run.mean_return >= 0.9 and policy._weights["trunk.encoder.0"] != 0
    assert canter.resume("run", steps=1408, env=make, encoder=(init, apply)).steps == 1408
    refusals = {
        "pass the same one again as encoder=": lambda: canter.load("run"),
        "do not match": lambda: canter.load("run", encoder=(lambda *_: (), lambda _, o: o["x"])),
        "cannot be exported": lambda: canter.export(policy, "policy.onnx"),
        "Workers cannot be used": lambda: train(make, "ppo", encoder=(init, apply), workers=1),
    }
    for message, attempt in refusals.items():
        with pytest.raises(CanterError, match=message):
            attempt()
