"""Learning from logs, on tasks whose best policy and whose returns can be worked out."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from c_support import Header, needs_compiler
from gymnasium import spaces
from support import read_csv, run_command, same_weights

import canter
from canter.training.trainers.offline import OfflineTrainer

pytestmark = [pytest.mark.usefixtures("no_plots"), pytest.mark.slow]
SMALL = {"hidden": [32, 32], "steps": 1_500, "learning_rate": 3e-3, "quiet": True, "seed": 0}
TANK = {"observations": "level", "actions": "fill", "reward": "profit", "episode": "day"}


class Tank(gymnasium.Env):
    """What is filled now costs half a unit, and is sold a step later for one. So filling pays in
    all of the 10 steps but the last, and a greedy rule never fills. An even chance of any amount
    from 0 to 1 returns (9 - 5) / 2 = 2, and always filling returns 4."""

    observation_space = action_space = spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.left = 0.0, 10
        return np.zeros(1, np.float32), {}

    def step(self, action):
        reward, self.level, self.left = self.level - action[0] / 2, action[0], self.left - 1
        return np.float32(action), float(reward), False, not self.left, {}


def tank_logs(days=300):
    fill = np.random.default_rng(0).random((days, 10))
    level = np.pad(fill[:, :-1], ((0, 0), (1, 0)))
    columns = {"level": level, "fill": fill, "profit": level - fill / 2}
    day = np.repeat(np.arange(days), 10)
    return pd.DataFrame({name: own.ravel() for name, own in columns.items()} | {"day": day})


@pytest.fixture(scope="module")
def tank(in_shared_folder):
    with in_shared_folder() as folder:
        return canter.offline(tank_logs(), **TANK, **SMALL, env=Tank, out=folder / "tank")


@pytest.fixture(scope="module")
def shop(in_shared_folder):
    """The right tool depends on the weather, and the right price is the demand."""
    rng, count = np.random.default_rng(0), 3_000
    table = pd.DataFrame(
        {
            "Demand": rng.uniform(5_000, 6_000, count),
            "sky */ state": rng.choice(["rain", "sun"], count),
            "tool": rng.choice(["hat", "umbrella", "tent"], count),
            "price": rng.uniform(5_000, 6_000, count),
            "staff": rng.choice([2, 5, 9], count),
            "has tent": rng.random(count) < 0.5,
        }
    )
    table["has tent"] |= table.tool == "tent"
    suits = (table.tool == "hat") == (table["sky */ state"] == "sun")
    table["profit"] = suits + 2.0 * (table.tool == "tent") + (table.staff == 5) + 1e3
    table["profit"] -= abs(table.price - table.Demand) / 200
    with in_shared_folder() as folder:
        table.to_csv("shop.csv", sep=";", decimal=",")
        words = ["offline", "shop.csv", "--observations", "demand", "sky */ state", "--json"]
        words += ["--actions", "tool", "price", "staff", "--reward", "profit", "--masks"]
        words += [
            "tent=has tent",
            *["--steps", "1500", "--hidden", "32", "32", "--learning-rate", "3e-3"],
        ]
        done = run_command([*words, "--gamma", "0.1", "--out", str(folder / "shop")])
    assert done.status == 0, done.err
    return folder / "shop", json.loads(done.out), done.err


@pytest.mark.xdist_group("tank")
def test_a_reward_that_comes_later_is_learned_and_estimated(tank):
    assert tank.logged_return == pytest.approx(2, abs=0.05)
    assert 3.3 < tank.mean_return <= 4
    assert tank.logged_return < tank.estimate_low < tank.mean_return < tank.estimate_high
    assert tank.estimate == pytest.approx(tank.mean_return, abs=0.25)
    assert (tank.is_clone, (tank.run_dir / "actions.png").exists()) == (False, True)


@pytest.mark.xdist_group("tank")
def test_the_units_of_the_columns_change_nothing(tank):
    logs = tank_logs()
    logs = logs.assign(
        level=1e5 + logs.level, fill=logs.fill / 1e3, profit=1e4 * logs.profit - 1e12
    )
    run = canter.offline(logs, **TANK, **SMALL)
    assert 1e3 * run.policy.act([1e5 + 0.5]) == pytest.approx(tank.policy.act([0.5]), abs=0.02)
    assert (run.estimate_low + 1e13) / 1e4 == pytest.approx(tank.estimate_low, abs=0.15)


@pytest.mark.xdist_group("tank")
def test_an_interrupted_run_resumes_to_the_same_weights(tank, monkeypatch):
    advance, calls = OfflineTrainer.advance, []

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == 9:
            raise KeyboardInterrupt
        return advance(*arguments)

    monkeypatch.setattr(OfflineTrainer, "advance", interrupted)
    with pytest.raises(KeyboardInterrupt):
        canter.offline(tank_logs(), **TANK, **SMALL, checkpoint_every=100, out="parts")
    run = canter.resume("parts")
    assert same_weights(run.run_dir, tank.run_dir)
    assert run.estimate == tank.estimate
    assert canter.resume("parts", steps=1_600).steps == 1_600


@pytest.mark.xdist_group("tank")
@pytest.mark.parametrize("algo", ["sac", "td3", "ppo"])
def test_going_on_starts_as_well_as_the_logs_policy(tank, algo):
    given = {"steps": 1_024, "hidden": [32, 32], "eval_every": 0, "quiet": True}
    run = canter.train(Tank, algo=algo, init_from=tank.run_dir, **given)
    returns = [float(row["return"]) for row in read_csv(run.run_dir / "episodes.csv")]
    assert np.mean(returns[:10]) > 2.8
    assert run.mean_return > 3.3
    assert algo == "ppo" or run.metrics["replay_size"][-1] > 3_700


@pytest.mark.xdist_group("tank")
def test_other_commands_take_the_run(tank):
    assert canter.evaluate(tank.policy, Tank, quiet=True).mean_return == tank.mean_return
    for words in (["report", "--out", "report.html"], ["plot"], ["export", "--out", "tank.onnx"]):
        done = run_command([words[0], str(tank.run_dir), *words[1:]])
        assert done.status == 0, done.err
    agent = canter.Agent(
        Tank.observation_space,
        Tank.action_space,
        algo="sac",
        init_from=tank.run_dir,
        learning_rate=1e-7,
    )
    assert agent.policy.act([0.5]) == pytest.approx(tank.policy.act([0.5]), abs=0.1)


def test_an_operator_who_always_did_the_same_is_cloned(capsys):
    logs = tank_logs()
    logs["fill"] = 1 - logs.level / 2
    run = canter.offline(logs, **TANK, **SMALL)
    assert "always have the same action" in capsys.readouterr().err
    assert run.is_clone
    assert run.policy.act({"Level": 0.4}) == pytest.approx(0.8, abs=0.02)
    assert run.estimate_low <= run.logged_return <= run.estimate_high


def test_a_rare_action_that_pays_is_taken():
    serviced = np.random.default_rng(0).random(3_000) < 0.02
    logs = tank_logs().assign(fill=np.where(serviced, "service", "run"), profit=20.0 * serviced)
    assert canter.offline(logs, **TANK, **SMALL).policy.act([0.5]) == "service"


def test_of_two_habits_one_is_followed_and_not_their_mean():
    rng = np.random.default_rng(0)
    habit = rng.choice([10, 50], 3_000, p=[0.6, 0.4])
    logs = tank_logs().assign(fill=rng.normal(habit))
    run = canter.offline(logs.assign(profit=-abs(logs.fill - habit)), **TANK, **SMALL)
    assert run.policy.act_batch([[0.1], [0.5], [0.9]]) == pytest.approx(10, abs=2.5)


def test_logs_whose_rewards_tell_nothing_are_cloned(capsys):
    assert canter.offline(tank_logs().assign(profit=1), **TANK, **SMALL).is_clone
    assert "--terminated" in capsys.readouterr().err


@pytest.mark.xdist_group("shop")
def test_words_amounts_and_masks_are_taken_and_given_by_name(shop):
    path, result, said = shop
    assert result["estimate_low"] > result["logged_return"]
    assert "tool is an action: a choice among hat, tent, umbrella." in said
    policy = canter.load(path)
    tool, price, staff = policy.act(
        {"sky */ state": "Rain", "demand": 5_300, "has tent": "yes", "other": None}
    )
    assert (tool, staff) == ("tent", 5)
    assert price == pytest.approx(5_300, abs=100)
    no_tent = [1, 0, 1, 1, 1, 1]
    assert [policy.act([5_300, sky], mask=no_tent)[0] for sky in ("sun", "rain")] == [
        "hat",
        "umbrella",
    ]
    table = pd.DataFrame({"demand": 5_900, "sky */ state": "sun", "has tent": [True, False]})
    assert [tool for tool, *_ in policy.act_batch(table)] == ["tent", "hat"]
    assert policy.act([9_000, "sun"], mask=no_tent)[1] <= 6_000
    with pytest.raises(canter.CanterError, match="needs has tent too"):
        policy.act([5_300, "sun"])
    with pytest.raises(canter.CanterError, match="'snow', and the logs have only rain, sun"):
        policy.act([5_300, "snow"], mask=no_tent)


@needs_compiler
@pytest.mark.xdist_group("shop")
def test_exports_give_the_tables_numbers_and_list_its_words(shop):
    _, price, _ = canter.load(shop[0]).act([5_300, "sun"], mask=[1, 0, 1, 1, 1, 1])
    canter.export(shop[0], "shop.h")
    header = Header("shop.h")
    header.reset()
    fault, action = header.call("act", [5_300, 1], [1, 0, 1, 1, 1, 1], size=3)
    assert (fault, action.tolist()) == (0, [0, pytest.approx(price), 5])
    assert "umbrella" in Path("shop.h").read_text()
    canter.export(shop[0], "shop.onnx")
    assert len(onnxruntime.InferenceSession("shop.onnx").get_inputs()) == 3


def test_ids_that_float32_would_round_are_refused_by_export_and_work_as_words():
    ids = np.resize([20_240_001, 20_240_003, 20_240_005], 300)
    names = {"observations": "x", "actions": "item", "reward": "paid"} | SMALL | {"steps": 10}
    logs = pd.DataFrame({"x": np.linspace(0, 1, 300), "item": ids, "paid": ids % 3})
    with pytest.raises(canter.CanterError, match="column item, such as 20240005"):
        canter.export(canter.offline(logs, **names).policy, "a.onnx")
    as_words = logs.assign(item=[f"n{own}" for own in ids])
    assert canter.export(canter.offline(as_words, **names).policy, "a.onnx").exists()


@pytest.mark.parametrize("settings", [{"frame_stack": 2}, {"memory": "gru", "memory_size": 16}])
def test_a_cue_in_the_row_before_is_remembered(settings):
    rng = np.random.default_rng(0)
    cue, answer = rng.integers(2, size=(2, 2_000))
    logs = pd.DataFrame({"cue": cue, "answer": answer, "paid": answer == np.roll(cue, 1)})
    names = {"observations": "cue", "actions": "answer", "reward": "paid", "gamma": 0.1}
    run = canter.offline(logs, **names, **SMALL | {"steps": 600, "batch_size": 64}, **settings)
    given = [run.policy.act([own]) for own in cue[:100]]
    assert np.mean(given[1:] == cue[:99]) > 0.95
    assert run.estimate_low < 2_000 < run.estimate_high + 50


def test_a_recording_is_learned_from_without_its_environment():
    logs = tank_logs().round()
    np.savez(
        "tank.npz",
        observations=logs[["level"]],
        actions=logs.fill.astype(int),
        rewards=logs.level - logs.fill / 2,
        terminations=np.zeros(len(logs), bool),
        truncations=logs.index % 10 == 9,
    )
    run = canter.offline("tank.npz", **SMALL)
    assert (run.policy.act([0.0]), run.estimate) == (1, pytest.approx(4, abs=0.3))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"num_envs": 4}, "no use for num_envs"),
        ({"cost_limit": 1}, "no use for cost_limit"),
        ({"baseline": "rule.py:rule"}, "about the environment"),
        ({"bounds": {"fill": (1, 0)}}, "a low, and then a higher high"),
        ({"env": "CartPole-v1"}, "has 1 numbers .level., and the environment's has 4"),
    ],
)
def test_what_does_not_fit_is_refused_before_anything_is_written(given, message):
    with pytest.raises(canter.CanterError, match=message):
        canter.offline(tank_logs(), **TANK, **given, out="run", quiet=True)
    assert not Path("run").exists()
