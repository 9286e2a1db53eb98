import pytest
from support import SHORT_PENDULUM, same_weights, train_tiny

import canter
from canter.config.yaml_files import read_file

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_plots")]


@pytest.mark.parametrize("backend", ["compiled", "gymnasium"])
@pytest.mark.parametrize("algorithm", [{"algo": "ppo"}, {"algo": "td3", "warmup_steps": 64}])
def test_weights_depend_on_the_seed_and_not_on_how_often_the_run_is_watched(backend, algorithm):
    settings = SHORT_PENDULUM | {"env_backend": backend, **algorithm}
    train_tiny(out="a", eval_every=0, log_every=1000, **settings)
    train_tiny(out="b", eval_every=50, log_every=1, **settings)
    train_tiny(out="c", eval_every=0, seed=1, **settings)
    assert same_weights("a", "b") and not same_weights("a", "c")


def test_config_yaml_repeats_the_run(capsys):
    train_tiny("Pendulum-v1", out="first", objective="penalty", env_option={"g": 5.0}, seed=3)
    saved = read_file("first/config.yaml")
    assert "out" not in saved and saved["threads"] >= 1 and saved["eval_every"] == 32
    canter.train(config="first/config.yaml", out="second")
    assert same_weights("first", "second") and read_file("second/config.yaml") == saved
    assert "Warning" not in capsys.readouterr().err
