from pathlib import Path

import pytest
from support import read_csv
from unity_support import command, tags

from canter.cli.main import main
from canter.unity.summaries import by_tag

pytestmark = pytest.mark.usefixtures("no_plots")


def test_ppos_losses_are_those_over_all_epochs():
    metrics = {
        "_policy_loss_size": 2,
        "_value_loss_of_all_epochs": 5,
        "policy_loss": 0,
        "value_loss": 3,
    }
    assert by_tag(metrics) == {"Losses/Policy Loss": 2, "Losses/Value Loss": 5}


def test_pocas_baseline_loss_has_the_tag_of_mlagents_learn():
    assert by_tag({"baseline_loss": 2}) == {"Losses/Baseline Loss": 2}


@pytest.mark.parametrize("updates", [0, 5])
def test_sacs_policy_loss_keeps_its_sign_and_its_q_losses_are_halved(updates):
    metrics = {"policy_loss": -3, "q1_loss": 4, "q_value": 1, "updates": updates}
    expected = {"Losses/Policy Loss": -3, "Losses/Q1 Loss": 2} if updates else {}
    assert by_tag(metrics) == {"Policy/Extrinsic Value": 1, **expected}


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["td3", "sac"])
def test_off_policy_trainers_write_their_tags(algo):
    config = f"""
        default_settings:
          trainer_type: {algo}
          max_steps: 400
          hyperparameters: {{batch_size: 8, steps_per_update: 10}}
          network_settings: {{num_layers: 0}}
    """
    assert main(command(config, "3DBall")) == 0
    found = tags("results/ppo/3DBall")
    assert {"Losses/Q1 Loss", "Policy/Extrinsic Value"} <= found.keys()
    assert ("Policy/Entropy" in found) == (algo == "sac")
    assert float(read_csv(Path("results/ppo/3DBall/metrics.csv"))[-1]["updates"]) == 39


@pytest.mark.slow
def test_dqn_takes_the_keys_of_ml_agents_plugin_and_exports_a_model(capsys):
    config = """
        default_settings:
          trainer_type: dqn
          max_steps: 2100
          summary_freq: 2100
          hyperparameters:
            {batch_size: 100, exploration_initial_eps: 0.8, exploration_final_eps: 0.3, gamma: 0.5}
          network_settings: {num_layers: 0}
    """
    assert main(command(config, "Basic")) == 0 and Path("results/ppo/Basic.onnx").exists()
    assert "hyperparameters.gamma and target_update_interval have no" in capsys.readouterr().err
    found = tags("results/ppo/Basic")
    # The mean over the updates, which came after 100 to 2,000 steps of learning.
    assert found["Policy/epsilon"][2100] == pytest.approx(0.8 - 0.5 * 1050 / 20_000)
    assert "Losses/Value Loss" in found
