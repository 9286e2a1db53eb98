"""`canter unity` on a game with several behaviours."""

import json
from types import SimpleNamespace

import pytest
from support import read_csv, run_command
from unity_support import BASIC, command, reported, tags

import canter
from canter.cli.main import main
from canter.envs.unity.environment import UnityEnvironment

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("unity_behaviours")]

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


@pytest.fixture(scope="module")
def traps(in_shared_folder):
    """A finished run on the game with four behaviours."""
    with in_shared_folder() as folder:
        trained = run_command(command(TRAPS, "Traps", "--json"))
        assert trained.status == 0, trained.err
        return SimpleNamespace(
            results=folder / "results/ppo",
            behaviors=json.loads(trained.out)["behaviors"],
            games_episodes=reported("episode"),
        )


@pytest.fixture
def squad(traps):
    """Squad's summary at step 1000, by tag."""
    return {tag: values.get(1000) for tag, values in tags(traps.results / "Squad").items()}


def test_each_behaviour_trains_for_its_own_steps(traps):
    steps = [traps.behaviors[name]["steps"] // 100 for name in sorted(traps.behaviors)]
    assert steps == [1, 20, 20, 15]


def test_behaviours_learn_side_by_side_through_the_traps(traps):
    assert min(traps.behaviors[name]["mean_reward"] for name in ("Echo", "Late")) > 4.5
    assert traps.behaviors["Squad"]["mean_reward"] > 11


def test_logged_returns_are_those_that_the_game_paid(traps):
    rows = read_csv(traps.results / "Echo/episodes.csv")
    theirs = [each["return"] for each in traps.games_episodes if each["behavior"] == "Echo"]
    assert abs(sum(float(row["return"]) for row in rows) - sum(theirs[: len(rows)])) <= 5


def test_the_group_reward_is_in_the_extrinsic_reward_and_not_in_the_cumulative_one(squad):
    group_reward = squad["Policy/Extrinsic Reward"] / 2 - squad["Environment/Cumulative Reward"]
    assert 3 < group_reward <= 5.01 and squad["Environment/Episode Length"] == 4


def test_the_games_statistics_are_aggregated_as_it_asks(squad):
    assert (squad["Traps/Mean"], squad["Traps/MostRecent"]) == (2, 7) and squad["Traps/Sum"] > 2
    assert {"Traps/Histogram_hist", "Environment/Cumulative Reward_hist"} <= squad.keys()


def test_the_learners_metrics_have_ml_agents_tags(squad):
    assert 0.1 < squad["Policy/Epsilon"] < 0.2 and squad["Losses/Policy Loss"] > 0.05
    assert 0 < squad["Policy/Entropy"] < 5 and squad["Is Training"] == 1


def test_tags_and_private_metrics_stay_out_of_metrics_csv(traps):
    names = read_csv(traps.results / "Squad/metrics.csv")[0]
    assert not any("/" in name or name[0] == "_" for name in names)


def test_a_behaviours_policy_loads_by_name(traps):
    assert canter.load(traps.results, name="Late").act(([0, 1, 0, 0], [0.2]), mask=[1] * 4) == [2]


def test_the_results_can_be_plotted(traps):
    assert main(["plot", str(traps.results)]) == 0 and (traps.results / "curve.png").exists()


def test_the_results_can_be_evaluated(traps, capsys):
    assert main(["eval", str(traps.results), "--episodes", "40"]) == 0
    assert "Late: 5.00" in capsys.readouterr().out


@pytest.mark.usefixtures("no_plots")
def test_a_late_behaviour_that_the_config_lacks_loses_nothing(capsys, monkeypatch):
    def step(self, actions, step=UnityEnvironment.step):
        if len(reported("episode")) == 20 and "New" not in self.behaviors:
            self.behaviors["New"] = self.behaviors["Basic"]
        return step(self, actions)

    monkeypatch.setattr(UnityEnvironment, "step", step)
    assert main(command(BASIC.format(steps=10**7), "Basic")) == 1
    assert "has the behaviour 'New'" in (err := capsys.readouterr().err) and "Saved:" in err
