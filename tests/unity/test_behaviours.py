"""`canter unity` on a game with several behaviours."""

import json
from pathlib import Path

import pytest
from support import read_csv
from unity_support import BASIC, command, reported, tags

import canter
from canter.cli.main import main
from canter.envs.unity.environment import UnityEnvironment
from canter.runs.plots import plot_runs

pytestmark = pytest.mark.usefixtures("no_plots")

TRAPS = """
default_settings:
  max_steps: 2000
  summary_freq: 500
  hyperparameters: {buffer_size: 125, batch_size: 25, learning_rate: 0.01}
  network_settings: {hidden_units: 16, num_layers: 1}
  reward_signals: {extrinsic: {gamma: 0.1}}
behaviors:
  Camera: {max_steps: 100, network_settings: {vis_encode_type: fully_connected}}
  Squad: {max_steps: 1500, reward_signals: {extrinsic: {strength: 2}}}
"""


def test_behaviours_learn_side_by_side_through_the_traps(capsys, monkeypatch):
    assert main(command(TRAPS, "Traps", "--json")) == 0
    result = json.loads(capsys.readouterr().out)["behaviors"]
    assert [result[name]["steps"] // 100 for name in sorted(result)] == [1, 20, 20, 15]
    assert min(result[name]["mean_reward"] for name in ("Echo", "Late")) > 4.5
    assert result["Squad"]["mean_reward"] > 11

    rows = read_csv(Path("results/ppo/Echo/episodes.csv"))
    theirs = [each["return"] for each in reported("episode") if each["behavior"] == "Echo"]
    assert abs(sum(float(row["return"]) for row in rows) - sum(theirs[: len(rows)])) <= 5
    squad = {tag: values.get(1000) for tag, values in tags("results/ppo/Squad").items()}
    group_reward = squad["Policy/Extrinsic Reward"] / 2 - squad["Environment/Cumulative Reward"]
    assert 3 < group_reward <= 5.01 and squad["Environment/Episode Length"] == 4
    assert (squad["Traps/Mean"], squad["Traps/MostRecent"]) == (2, 7) and squad["Traps/Sum"] > 2
    assert 0.1 < squad["Policy/Epsilon"] < 0.2 and squad["Losses/Policy Loss"] > 0.05
    assert 0 < squad["Policy/Entropy"] < 5 and squad["Is Training"] == 1
    assert not any(
        "/" in name or name[0] == "_" for name in read_csv(Path("results/ppo/Squad/metrics.csv"))[0]
    )
    assert {"Traps/Histogram_hist", "Environment/Cumulative Reward_hist"} <= squad.keys()

    assert canter.load("results/ppo", name="Late").act(([0, 1, 0, 0], [0.2]), mask=[1] * 4) == [2]
    monkeypatch.setattr("canter.runs.plots.plot_runs", plot_runs)
    assert main(["plot", "results/ppo"]) == 0 and Path("results/ppo/curve.png").exists()
    assert main(["eval", "results/ppo", "--episodes", "40"]) == 0
    assert "Late: 5.00" in capsys.readouterr().out


def test_a_late_behaviour_that_the_config_lacks_loses_nothing(capsys, monkeypatch):
    def step(self, actions, step=UnityEnvironment.step):
        if len(reported("episode")) == 20 and "New" not in self.behaviors:
            self.behaviors["New"] = self.behaviors["Basic"]
        return step(self, actions)

    monkeypatch.setattr(UnityEnvironment, "step", step)
    assert main(command(BASIC.format(steps=10**7), "Basic")) == 1
    assert "has the behaviour 'New'" in (err := capsys.readouterr().err) and "Saved:" in err
