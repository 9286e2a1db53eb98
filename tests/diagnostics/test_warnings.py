"""Runs that go on, with a warning."""

import pytest
from support import TINY, TINY_TD3, Counter, train_tiny

import canter
from canter.config.yaml_files import read_file

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{"kl_target": 0.1}, {"initial_std": 2}, {"eval_every": 0, "eval_episodes": 3}]
)
def test_a_setting_without_effect_gets_a_warning(settings, capsys):
    train_tiny("FrozenLake-v1", quiet=True, **settings)
    assert capsys.readouterr().err.startswith(f"Warning: {list(settings)[-1]} has no effect")


def test_a_run_that_ends_within_its_warm_up_says_so(capsys):
    train_tiny(Counter, episodes=5, **TINY_TD3)
    assert "Nothing was learned" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(("steps", "warnings"), [(288, 0), (384, 1)])
def test_a_kl_coefficient_that_stays_at_its_cap_gets_one_warning(steps, warnings, capsys):
    penalty = {"objective": "penalty", "kl_coefficient": 1e4, "kl_target": 1e-12}
    canter.train(Counter, steps=steps, eval_every=0, **TINY, **penalty)
    assert capsys.readouterr().err.count("stayed at its cap") == warnings


def test_an_environment_that_cannot_be_sent_runs_in_this_process(capsys):
    unpicklable = (number for number in range(3))
    run = train_tiny(lambda: unpicklable and Counter(), steps=128, workers=2)
    assert "without workers" in capsys.readouterr().err
    assert read_file(run.run_dir / "config.yaml")["workers"] == 0
