"""With default settings, nothing is harmed, run, overwritten or misread in silence."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from support import TINY, UNIT, Counter, OneStep, read_csv, run_command, train_tiny

import canter
from canter import CanterError

pytestmark = pytest.mark.usefixtures("no_plots")
PAYING = """
from support import Counter
class Paying(Counter):
    def __init__(self, pay=1.0, code: str = ""):
        super().__init__(length=10)
        self.pay = pay
    def step(self, action):
        seen, _, *rest = super().step(action)
        return seen, self.pay, *rest
"""


class Rig(gymnasium.Env):
    """Its first reading is an air pressure, whose changes float32 would blur."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Box(-100, 100, (1,))

    def __init__(self):
        self.torques = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 5
        return np.array([101325.0, 0]), {}

    def step(self, action):
        self.torques.append(abs(action[0]))
        self.left -= 1
        return self.np_random.normal([101325.0, 0]), 0.0, False, not self.left, {}


class Levels(Counter):
    """Reads its level as an episode starts, and pays that at each step."""

    level = 0

    def set_level(self, level):
        self.level = level

    def reset(self, *, seed=None, options=None):
        self.playing = self.level
        return super().reset(seed=seed)

    def step(self, action):
        seen, _, *rest = super().step(action)
        return seen, self.playing, *rest


class Taxis(OneStep):
    """A row is a taxi's offset. One is at the door, and the mask allows it."""

    def __init__(self):
        super().__init__(
            spaces.Box(0, 9, (4, 2)), spaces.Discrete(4), lambda seen, at: -seen[at].sum()
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)[0][self.np_random.integers(4)] = 0
        return self.observation, {}

    def action_masks(self):
        return [1, 1, 1, 1]


def test_cloning_sends_a_machine_no_random_action_and_still_finds_its_offset():
    seen = np.random.default_rng(0).normal([101325.0, 0], size=(300, 2))
    np.savez("shown.npz", observations=seen, actions=seen[:, 1:].clip(-1, 1))
    run = canter.imitate(rig := Rig(), "shown.npz", final_episodes=1, hidden=[8])
    assert max(rig.torques) < 50  # Half of all random actions are larger.
    assert run.policy._architecture.observation_space.offset == pytest.approx((101325, 0), abs=5)


def test_cloning_asks_whether_an_action_points_where_it_may_not_try():
    np.savez("shown.npz", observations=np.ones((20, 4, 2)), actions=np.arange(20) % 4)
    with pytest.raises(CanterError, match="may be a real machine"):
        canter.imitate(Taxis(), "shown.npz", entities=True)


@pytest.mark.parametrize("pointer", ["auto", "observation"])
def test_a_row_of_zeros_that_the_mask_allows_is_not_taken_for_padding(pointer):
    assert "--presence none" in canter.check(Taxis, entities=True, pointer=pointer).errors[0]
    assert canter.check(Taxis, entities=True, pointer=pointer, presence="none").can_train


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_what_a_hook_sets_at_the_start_holds_for_the_first_episodes(workers):
    def hook(training):
        training.call("set_level", 2)

    run = train_tiny(Levels, hook=hook, steps=32, workers=workers, eval_every=0)
    canter.resume(run.run_dir, env=Levels, hook=hook, steps=64)
    assert {float(row["return"]) for row in read_csv(run.run_dir / "episodes.csv")} == {6}


def test_one_environment_cannot_stand_for_two():
    with pytest.raises(CanterError, match="very environment that training uses"):
        canter.train(only := Counter(), eval_env=gymnasium.Wrapper(only))
    with pytest.raises(CanterError, match="same environment twice"):
        canter.train(SyncVectorEnv([lambda: only] * 2))


def test_observations_in_other_units_are_pointed_out(recwarn):
    def task(high):
        return OneStep(spaces.Box(0, high, (1,)), UNIT, lambda *_: 0)

    policy = train_tiny(lambda: task(1), steps=32).policy
    canter.evaluate(policy, lambda: task(2))
    assert not [own for own in recwarn if "units" in str(own.message)]
    with pytest.warns(UserWarning, match="other units"):
        canter.evaluate(policy, lambda: task(100))


def test_the_config_of_a_run_from_elsewhere_runs_no_code(monkeypatch, tmp_path):
    Path("sim.py").write_text(PAYING)
    train_tiny("sim.py:Paying", steps=32, out="sent")
    canter.train(config="sent/config.yaml")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "another user"))
    with pytest.raises(CanterError, match="names code to run"):
        canter.train(config="sent/config.yaml")
    assert canter.train("sim.py:Paying", config="sent/config.yaml").mean_return == 10


def test_eval_gives_a_run_from_python_its_options_and_time_limit():
    Path("sim.py").write_text(PAYING)
    exec(PAYING, names := {})
    given = {"env_option": {"pay": 5}, "max_episode_steps": 4, "steps": 32, "out": "run"}
    train_tiny(lambda pay: names["Paying"](pay), **given)
    assert "Mean return 20.00" in run_command(["eval", "run", "--env", "sim.py:Paying"]).out


def test_eval_keeps_the_options_for_the_same_id_and_says_where_it_does_not():
    words = ["eval", "run", "--episodes", "2", "--env"]
    canter.train("CartPole-v1", max_episode_steps=3, steps=32, out="run", **TINY)
    assert "Mean return 3.00" in run_command([*words, "CartPole-v1"]).out
    assert "max_episode_steps are not applied" in run_command([*words, "CartPole-v0"]).err


@pytest.mark.parametrize("typed", ["0700", "NO", "1.10"])
def test_an_option_that_must_be_text_is_not_cast(typed):
    Path("sim.py").write_text(PAYING)
    outcome = run_command(["check", "sim.py:Paying", "--env-option", f"code={typed}"])
    assert outcome.status == 1 and "Put it in quotes" in outcome.out + outcome.err


def test_a_saved_agent_can_be_given_more_steps():
    def play(agent, steps):
        for _ in range(steps):
            agent.observe(float(agent.act([0.5])[0]), [0.5], True, False)
        return agent.policy.act([0.5])

    agent = canter.Agent(UNIT, UNIT, steps=64, rollout_steps=32, batch_size=32, hidden=[8])
    before = play(agent, 64)
    agent.save("run")
    assert play(canter.Agent.load("run", steps=1_000), 64) > before + 0.01


def test_demonstrations_longer_than_the_time_limit_must_mark_their_ends():
    np.savez("shown.npz", observations=np.zeros((400, 3)), actions=np.zeros((400, 1)))
    with pytest.raises(CanterError, match="mark no episode's end in 400 steps"):
        canter.imitate("Pendulum-v1", "shown.npz", frame_stack=2)
