"""Each message comes from the code that raises it, so that a change of its words shows here."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from canter import CanterError, Policy
from canter.algorithms import create_algorithm
from canter.config.config import all_declarations
from canter.diagnostics.outlier_warnings import OutlierWarnings
from canter.envs.contract import Behavior
from canter.envs.unity.agents import ActionSpec
from canter.hardware import jax_setup
from canter.hardware.ram import check_ram
from canter.learning.states import filled_from
from canter.policy.spaces import Group, Leaf
from canter.runs.folder import RunFolder
from canter.runs.policies import save_policy
from canter.training.restore import check_unchanged
from canter.unity.read_config import read_unity_config
from canter.unity.translate import config_for
from canter.unity.wording import RewordingConsole, reworded, rewording_errors

SHARED_KEYS = {"batch_size", "buffer_size", "learning_rate"}
CANTERS_OWN = {name for name in all_declarations() if "_" in name} - SHARED_KEYS
CANTERS_OWN |= {"hidden", "algo", "--device", "--init-from"}


def behaviors(side=20):
    camera = Leaf("box", (1, side, side), "uint8", (0,), (255,), "image")
    return {"A": Behavior(Group("tuple", (0,), (camera,)), ActionSpec(0, (2,)).space, False, True)}


def configured(keys, **changes):
    Path("a.yaml").write_text(f"default_settings: {{{keys}}}")
    return config_for(read_unity_config("a.yaml", {}).default, **changes)


def algorithms(keys="", side=20, **changes):
    return {"A": create_algorithm(configured(keys, **changes), behaviors(side)["A"])}


def assert_advises(advice, function, *arguments):
    with pytest.raises(CanterError, match=advice) as raised, rewording_errors():
        function(*arguments)
    assert not CANTERS_OWN & set(re.findall(r"[-\w]+", str(raised.value)))


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ("hyperparameters: {buffer_size: 1e12}", r"Lower hyperparameters\.buffer_size"),
        ("trainer_type: sac, hyperparameters: {buffer_size: 1e12}", r"hyperparameters\.buffer_s"),
        ("network_settings: {hidden_units: 1e7}", "hidden_units or num_layers"),
        ("network_settings: {vis_encode_type: nature_cnn}", "vis_encode_type: match3"),
        ("trainer_type: td3", "Set trainer_type to"),
    ],
)
def test_a_config_that_cannot_be_trained(keys, advice):
    assert_advises(advice, lambda: check_ram(algorithms(keys).values()))


@pytest.mark.parametrize(
    ("earlier", "advice"),
    [
        ({"keys": "network_settings: {hidden_units: 9}"}, "num_layers 2 and hidden_units 9, wh"),
        ({"keys": "network_settings: {num_layers: 0}"}, "has num_layers 0, which"),
        ({"keys": "network_settings: {normalize: true}"}, "has normalize true"),
        ({"keys": "network_settings: {vis_encode_type: match3}"}, "vis_encode_type match3"),
        ({"keys": "network_settings: {vis_encode_type: resnet}"}, "vis_encode_type resnet"),
        ({"keys": "network_settings: {vis_encode_type: fully_connected}"}, "fully_connected"),
        ({"keys": "network_settings: {goal_conditioning_type: none}"}, "conditioning_type none"),
        ({"keys": "trainer_type: sac"}, "this trainer_type"),
        ({"side": 21}, "a game with the sensors"),
        ({"action_scale": 0.5}, "no ML-Agents config can"),
        ({"hidden": (8, 4)}, "no ML-Agents config can"),
    ],
)
def test_a_network_that_has_changed(earlier, advice):
    saved = configured(earlier.get("keys", "")).to_save(print)
    folder = RunFolder.create(Path("run"), saved, policies={"A": []}, unity=True)
    save_policy(
        folder.policy_file("A", "last"), Policy(algorithms(**earlier)["A"].architecture, {})
    )
    assert_advises(
        advice, check_unchanged, folder, "A", algorithms()["A"], behaviors()["A"], "the game"
    )


def test_faults_during_a_run():
    def diverge():
        raise OutlierWarnings(algorithms()["A"], print).diverged()

    def use_a_gpu():
        with jax_setup.using("gpu"):
            pytest.skip("There is a GPU.")

    assert_advises(r"hyperparameters\.learning_rate.*network_settings\.normalize", diverge)
    assert_advises("this config.*--initialize-from", filled_from, {}, {"critic": np.zeros(1)})
    assert_advises("torch_settings.device is cuda.*--torch-device cpu", use_a_gpu)


def test_warnings_are_reworded_and_paths_are_not(capsys):
    outlier = SimpleNamespace(is_found=True, index=0, value=1e10)
    warnings = OutlierWarnings(algorithms()["A"], RewordingConsole().warn)
    warnings.report((outlier, {0: outlier}), lambda row: ("An agent", 1))
    of_reward, of_observation = capsys.readouterr().err.splitlines()
    assert of_reward.endswith("or lower reward_signals.extrinsic.strength.")
    assert of_observation.endswith("or turn on network_settings.normalize.")
    text = "results/normalize_observations/hidden and C:\\learning_rate hold no run."
    assert reworded(text) == text
