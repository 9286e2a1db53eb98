"""A score is the plain mean of whole episodes, on the task that the run had."""

import json
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from support import UNIT, Counter, random_policy, run_command, train_tiny, weights_of
from unity_support import command

import canter
from canter.evaluation import patience

pytestmark = pytest.mark.usefixtures("no_plots")
POLICY = random_policy(Counter.observation_space, UNIT)


@pytest.fixture
def little_patience(monkeypatch):
    """The same rules, on a scale of a hundredth."""
    monkeypatch.setattr(patience, "FEWEST_STEPS", 100)
    monkeypatch.setattr(patience, "_STEPS_UNTIL_ONE_IS_ENDLESS", 2_500)


class Long(Counter):
    observation_space = spaces.Box(0.0, np.inf, (1,))


class Days(Counter):
    """It has five days, which it plays in order. Each pays its number."""

    def __init__(self):
        super().__init__(length=1)
        self.days = iter(range(5))

    def reset(self, **arguments):
        self.day = next(self.days)
        return super().reset(**arguments)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.day, *rest


def test_an_evaluation_resets_once_for_each_episode():
    assert canter.evaluate(POLICY, Days, episodes=5).returns == (0, 1, 2, 3, 4)
    for held_out in (Days, Days()):
        assert (
            train_tiny(Counter, eval_env=held_out, eval_every=0, final_episodes=5).mean_return == 2
        )


def test_an_episode_that_ends_by_itself_is_whole_however_little_training_saw(little_patience):
    score = canter.evaluate(POLICY, Long, episodes=2, env_option={"length": 2_000})
    assert score.returns == (2_000, 2_000) and not score.cut_episodes


@pytest.mark.slow
def test_patience_follows_the_lengths_in_training_and_travels_with_the_policy(little_patience):
    run = train_tiny(Long, env_option={"length": 1_000}, steps=2_048, eval_every=0)
    longer = canter.evaluate(run.policy, Long, episodes=1, env_option={"length": 3_900})
    assert longer.returns == (3_900,)


def test_a_cut_episode_is_never_shown_as_an_ordinary_score(little_patience, capsys):
    run = train_tiny(Long, env_option={"length": -1}, final_episodes=3, eval_episodes=2, out="run")
    assert (run.cut_episodes, run.mean_return) == (3, 100)
    assert run.metrics["eval_cut_episodes"][-1] == 2 and "would not end" in capsys.readouterr().err
    assert run_command(["resume", "run"]).out.startswith("This is no whole score: 3 of the")
    assert json.loads(run_command(["resume", "run", "--json"]).out)["cut_episodes"] == 3
    assert "cut off" in run_command(["report", "run"]).out


def test_a_rare_loss_counts_in_full_against_a_target():
    class Insurer(Counter):
        customers = 0

        def step(self, action):
            observation, _, *rest = super().step(action)
            self.customers += 1
            return observation, 1.0 if self.customers % 10 else -1e6, *rest

    run = train_tiny(
        lambda: Insurer(length=1), target_return=0.5, eval_every=160, final_episodes=10
    )
    assert (
        run.stopped_by == "steps" and run.mean_return == run.metrics["eval_return"][-1] == -99_999.1
    )


@pytest.mark.slow
def test_a_loss_too_rare_for_an_evaluation_to_meet_still_decides_what_is_learned_and_kept():
    class Gamble(Counter):
        """Action 1 pays twice what action 0 does, and loses 10,000 at every 300th try."""

        action_space, tries = spaces.Discrete(2), 0

        def step(self, action):
            observation, _, *rest = super().step(action)
            self.tries += action
            return (
                observation,
                -1e4 if action and self.tries % 300 == 0 else 0.5 + action / 2,
                *rest,
            )

    given = {"num_envs": 1, "rollout_steps": 512, "steps": 16_384, "eval_every": 1_024}
    run = train_tiny(lambda: Gamble(length=1), eval_episodes=1, **given)
    assert run.policy.act([0]) == 0


class Touch(Counter):
    """Every other episode is done at its second step of three, and says so only then."""

    episodes = 0

    def __init__(self, key):
        super().__init__()
        self.key = key

    def step(self, action):
        *result, _ = super().step(action)
        self.episodes += result[0][0] == 1
        return *result, {self.key: np.float32(result[0][0] == 2 and self.episodes % 2)}


@pytest.mark.parametrize("key", ["success", "is_success"])
@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_success_before_the_last_step_counts(key, mode):
    env = SyncVectorEnv([lambda: Touch(key)] * 2, autoreset_mode=mode) if mode else Touch(key)
    assert canter.evaluate(POLICY, env, episodes=8).success_rate == 0.5


@pytest.mark.slow
@pytest.mark.posix
def test_last_observations_that_another_process_has_overwritten_are_refused():
    env = AsyncVectorEnv([Counter] * 2, context="spawn", autoreset_mode=AutoresetMode.SAME_STEP)
    with pytest.raises(canter.CanterError, match="reuses its buffer"):
        canter.evaluate(POLICY, env, episodes=20)
    env.close()


@pytest.mark.slow
def test_an_edited_task_chooses_its_best_policy_anew(capsys):
    train_tiny(Counter, env_option={"length": 4}, steps=64, out="run")
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("length: 4", "length: 2"))
    canter.resume("run", steps=128, trust=True)
    best, last = (canter.load("run", which).act([1]) for which in ("best", "last"))
    assert best == last and "chosen anew" in capsys.readouterr().err


PAYING = """
import gymnasium, price
class Paying(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Box(-1, 1)
    def __init__(self, times=1): self.pay = times * price.PRICE
    def reset(self, *, seed=None, options=None): return 0, {}
    def step(self, action): return 0, self.pay, True, False, {}
"""


@pytest.mark.slow
def test_a_task_is_its_code_and_its_options():
    Path("code").mkdir()
    Path("code/task.py").write_text(PAYING)
    for seed, price in enumerate(["100", "1"]):
        Path("code/price.py").write_text(f"PRICE = {price}")
        given = {"env_option": {"times": np.float32(2)}, "seed": seed, "steps": 64}
        train_tiny("code/task.py:Paying", out=f"runs/{seed}", **given)
    assert len(json.loads(run_command(["report", "runs", "--json"]).out)) == 2

    canter.resume("runs/0", steps=128)  # Its best score is from the old price.
    np.testing.assert_equal(weights_of("runs/0", "best"), weights_of("runs/0", "last"))

    Path("code").rename("moved")
    scored = run_command(["eval", "runs/1", "--env", "moved/task.py:Paying", "--json"])
    assert json.loads(scored.out)["mean_return"] == 2


LESSONS = """
behaviors:
  3DBall: {max_steps: 600, hyperparameters: {buffer_size: 128, batch_size: 64}}
environment_parameters:
  mass: {sampler_type: uniform, sampler_parameters: {min_value: 2, max_value: 3}}
  gravity:
    curriculum:
      - name: easy
        value: 5
        completion_criteria: {measure: progress, behavior: 3DBall, threshold: 0.1}
      - {name: hard, value: 30}
"""


@pytest.mark.slow
def test_eval_gives_a_game_the_parameters_of_the_lesson_that_it_reached():
    assert run_command(command(LESSONS, "3DBall")).status == 0
    for flags, gravity in (([], 30), (["--env-option", "parameters={gravity: 7}"], 7)):
        Path("report.jsonl").unlink()
        assert run_command(["eval", "results/ppo", "--episodes", "2", *flags]).status == 0
        lines = map(json.loads, Path("report.jsonl").read_text().splitlines())
        seen = [line["parameters"] for line in lines if "parameters" in line]
        assert {own["gravity"] for own in seen} == {gravity}
        assert all(2 <= own["mass"] <= 3 for own in seen)
