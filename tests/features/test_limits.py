"""Limits on costs and on the changes of actions, held actions, and overridden ones."""

import json
import math
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
from c_support import Header, needs_compiler
from gymnasium import spaces
from support import (
    TINY,
    UNIT,
    read_csv,
    run_command,
    train_tiny,
    train_whole_and_resumed,
)

import canter
from canter.envs.results import CUT, EPISODE_COST
from canter.learning.pid import Controller
from canter.policy.policy import Handover
from canter.runs.limits import LimitScore, merit

pytestmark = pytest.mark.usefixtures("no_plots")
PUMP = f"{Path(__file__).parents[2]}/benchmarks/tasks/limit_envs.py:Pump"


class Clock(gymnasium.Env):
    """Shows the time for 7 steps. A step pays its action, and costs its number."""

    observation_space, action_space = spaces.Box(0, 7, (1,)), UNIT

    def __init__(self, six_values=False, cost=lambda time: {"cost": time}):
        self.six_values, self.cost, self.actions = six_values, cost, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.actions = 0, []
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        self.actions.append(float(action[0]))
        seen, ends = (np.float32([self.time]), self.actions[-1]), (False, self.time == 7)
        if self.six_values:
            return *seen, self.time, *ends, {}
        return *seen, *ends, self.cost(self.time)


def played(policy):
    env = Clock()
    seen, _ = env.reset()
    policy.reset()
    for _ in range(7):
        seen, *_ = env.step(policy.act(seen))
    return env.actions


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"algo": "ppo", "steps": 60_000, "unit": 1_000},
        {"algo": "td3", "steps": 12_000, "unit": 0.001, "batch_size": 64},
    ],
    ids=lambda settings: settings["algo"],
)
def test_a_limit_is_kept_and_spent_where_it_earns_most(settings):
    """A free pump costs 20. Within a cost of 2, the best rule earns 7.30, and an even flow 6.32."""
    settings = dict(settings)
    unit = settings.pop("unit")
    given = {"hidden": [32], "final_episodes": 200, "quiet": True, "seed": 0}
    run = canter.train(PUMP, env_option={"unit": unit}, cost_limit=2 * unit, **given, **settings)
    assert run.limits.within_limits
    assert run.mean_return > 6.32 * math.sqrt(run.limits.mean_cost / unit / 2)
    assert run.mean_return > 5.5


@pytest.mark.parametrize("six_values", [False, True])
def test_a_limit_that_cannot_be_kept_is_no_success(six_values, capsys):
    run = train_tiny(lambda: Clock(six_values), cost_limit=27, quiet=True)
    assert "does not keep within its limits" in capsys.readouterr().err
    assert run.limits == LimitScore(False, 27, 28, 1.0, excess=run.limits.excess)
    last = read_csv(run.run_dir / "metrics.csv")[-1]
    assert (float(last["mean_cost"]), float(last["over_limit_rate"])) == (28, 1)
    assert not canter.evaluate(run.policy, Clock, quiet=True).limits.within_limits


@pytest.mark.slow
def test_workers_hold_actions_and_read_costs():
    run = train_tiny(PUMP, action_repeat=8, cost_limit=20, workers=1, quiet=True)
    last = read_csv(run.run_dir / "metrics.csv")[-1]
    assert (float(last["mean_length"]), float(last["mean_cost"]) > 0) == (3, True)


def test_a_registered_task_with_a_time_limit_may_give_six_values():
    gymnasium.register("SixValues-v0", lambda: Clock(True), max_episode_steps=4)
    assert train_tiny("SixValues-v0", cost_limit=99, quiet=True).limits.mean_cost == 10


def test_costs_that_a_vector_environment_would_round_are_refused():
    def make():
        costs = (lambda time: {"cost": 0 if time % 2 else 0.9}, lambda time: {"cost": 0.9})
        return gymnasium.vector.SyncVectorEnv([lambda own=own: Clock(cost=own) for own in costs])

    with pytest.raises(canter.CanterError, match="Always give a float"):
        train_tiny(make, cost_limit=1, quiet=True)


def test_the_json_has_the_cost():
    words = "--steps 64 --hidden 8 --num-envs 2 --rollout-steps 16 --cost-limit 20 --json"
    result = json.loads(run_command(["train", PUMP, *words.split()]).out)
    assert (result["within_limits"], result["cost_limit"], result["over_limit_rate"]) == (
        True,
        20,
        0,
    )
    assert 0 <= result["mean_cost"] < 20


@pytest.mark.parametrize(
    ("cost", "message"),
    [(lambda time: {}, "needs a cost"), (lambda time: {"cost": math.nan}, "cost")],
)
def test_a_missing_cost_is_not_taken_for_zero(cost, message):
    with pytest.raises(canter.CanterError, match=message):
        train_tiny(lambda: Clock(cost=cost), cost_limit=1, quiet=True)


def test_any_policy_within_its_limit_comes_before_any_that_is_over():
    def merit_of(mean_return, *costs):
        return merit(
            mean_return,
            LimitScore.of(Handover(cost_limit=5), [{EPISODE_COST: cost} for cost in costs]),
        )

    assert (
        merit_of(2, 5)
        > merit_of(-1e9, 0)
        > merit_of(9, 0, 0, 14)
        > merit_of(0, 6)
        > merit_of(1e9, 7)
    )


@pytest.mark.parametrize(("cost_so_far", "verdict"), [(1, None), (11, False)])
def test_an_episode_that_was_cut_off_cannot_show_that_a_cost_limit_is_kept(cost_so_far, verdict):
    episodes = [{EPISODE_COST: 1}, {EPISODE_COST: cost_so_far, CUT: 1}]
    score = LimitScore.of(Handover(cost_limit=5), episodes)
    assert score.within_limits is verdict and LimitScore.from_data(score.to_data()).mean_cost
    assert ("NOT checked" in " ".join(score.in_words())) == (verdict is None)


def test_the_controller_does_the_same_in_any_unit():
    def outputs(unit):
        controller, rng = Controller(), np.random.default_rng(0)
        for mean in (40, 40, 30, 10, 10, 10):
            controller.measure(unit * rng.normal(mean, 5, 50), 0.5)
            yield controller.advance(25 * unit, 0.5, 10.0)

    found = list(outputs(1))
    assert found == pytest.approx(list(outputs(1_000)))
    assert found[1] > found[0] > found[-1] == 0


def test_the_change_of_actions_is_a_share_of_their_range():
    run = train_tiny(Clock, smoothness=0.9, quiet=True)
    changes = np.abs(np.diff(played(run.policy))) / 2
    assert run.limits.action_change == pytest.approx(changes.mean(), rel=1e-3)


class Zigzag(Clock):
    """Pays most for going from one bound to the other in every step."""

    observation_space = UNIT

    def step(self, action):
        _, paid, *others = super().step(action)
        return np.float32([self.time % 2]), -((paid - (-1) ** self.time) ** 2), *others


@pytest.mark.slow
def test_smoothness_holds_back_a_policy_that_is_paid_to_shake():
    run = canter.train(
        Zigzag, algo="td3", steps=14_000, hidden=[16], batch_size=32, smoothness=0.3, quiet=True
    )
    assert 0.1 < run.limits.action_change <= 0.3


@pytest.mark.slow
def test_a_run_with_limits_resumes_with_its_multipliers():
    given = TINY | {"steps": 448, "rollout_steps": 14, "cost_limit": 30, "smoothness": 0.9}
    whole, resumed = train_whole_and_resumed(Clock, 224, **given, eval_every=0, quiet=True)
    first, second = (read_csv(run.run_dir / "metrics.csv")[-1] for run in (whole, resumed))
    assert first["cost_multiplier"] == second["cost_multiplier"]


@pytest.fixture(scope="module")
def holding(in_shared_folder):
    with in_shared_folder() as folder:
        given = {"action_repeat": 3, "cost_limit": 30, "frame_stack": 2, "out": folder / "run"}
        return train_tiny(Clock, **given, quiet=True)


def test_a_held_action_adds_up_rewards_and_costs(holding):
    actions = played(holding.policy)
    assert actions == list(np.repeat(actions[::3], 3)[:7])
    assert len(set(actions)) == 3
    assert holding.mean_return == pytest.approx(sum(actions), abs=1e-5)
    assert holding.limits.mean_cost == 28
    assert float(read_csv(holding.run_dir / "metrics.csv")[-1]["mean_cost"]) == 28


def test_a_limit_is_not_called_kept_without_costs_or_without_a_score(holding):
    score = canter.evaluate(holding.policy, lambda: Clock(cost=lambda time: {}), quiet=True)
    assert (score.limits.within_limits, score.limits.mean_cost) == (None, None)
    with pytest.warns(UserWarning, match="No run has scored"):
        canter.export(canter.load(holding.run_dir, "last"), "last.onnx")


@needs_compiler
def test_a_header_holds_actions(holding):
    canter.export(holding.run_dir, "held.h")
    header = Header("held.h")
    for _ in range(2):
        header.reset()
        actions = [header.call("act", [time])[1][0] for time in range(7)]
        assert actions == pytest.approx(played(holding.policy), abs=1e-5)


def test_an_onnx_model_holds_actions():
    run = train_tiny(Clock, action_repeat=3, quiet=True)
    canter.export(run.run_dir, "held.onnx")
    model, actions = onnxruntime.InferenceSession("held.onnx"), []
    state = np.zeros((1, *model.get_inputs()[-1].shape[1:]), np.float32)
    for time in range(7):
        action, state = model.run(
            None, {"observation": np.float32([[time]]), "recurrent_in": state}
        )
        actions.append(action.item())
    assert actions == pytest.approx(played(run.policy), abs=1e-5)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {"smoothness": 0.1}, "continuous"),
        ("CartPole-v1", {"cost_limit": 1, "algo": "dqn"}, "cost_limit"),
        (Clock, {"action_repeat": 0}, "action_repeat"),
    ],
)
def test_what_cannot_work_is_refused_by_name(env, settings, message):
    with pytest.raises(canter.CanterError, match=message):
        canter.train(env, **settings, quiet=True)


@pytest.mark.slow
def test_an_agent_learns_from_what_was_really_done():
    """An operator always does the opposite. Only action 1 pays."""
    given = {"hidden": [8], "warmup_steps": 50, "batch_size": 16, "learning_rate": 1e-2}
    agent = canter.Agent(UNIT, spaces.Discrete(2), algo="dqn", **given)
    for _ in range(400):
        done = 1 - agent.act([0])
        agent.observe(done, [0], True, False, action=done)
    assert agent.policy.act([0]) == 1


def test_an_agent_that_cannot_learn_from_an_override_says_so():
    agent = canter.Agent(UNIT, spaces.Discrete(2), hidden=[8])
    action = agent.act([0])
    with pytest.raises(canter.CanterError, match="ppo learns only from its own actions"):
        agent.observe(0, [0], False, False, action=1 - action)
    agent.observe(0, [0], False, False, action=action)
    assert agent.steps == 1
