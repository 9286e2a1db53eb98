"""When training uses the JAX twin of a Gymnasium environment."""

import numpy as np
import pytest
from support import SHORT_PENDULUM, read_csv, train_tiny

from canter.config.yaml_files import read_file

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_plots")]


@pytest.mark.parametrize(
    ("settings", "backend", "notice"),
    [
        ({}, "compiled", "JAX twin"),
        ({"env_option": {"render_mode": "rgb_array"}}, "gymnasium", "cannot take the option"),
    ],
)
def test_the_twin_is_used_where_it_can_be_and_says_so(settings, backend, notice, capsys):
    run = train_tiny(**SHORT_PENDULUM, **settings)
    assert read_file(run.run_dir / "config.yaml")["env_backend"] == backend
    assert notice in capsys.readouterr().err


def test_the_final_score_comes_from_gymnasium(monkeypatch):
    from gymnasium.envs.classic_control import PendulumEnv

    monkeypatch.setattr(PendulumEnv, "step", lambda *_: (np.zeros(3), 7.0, True, False, {}))
    run = train_tiny(**SHORT_PENDULUM)
    assert run.mean_return == 7
    assert float(read_csv(run.run_dir / "metrics.csv")[-1]["eval_return"]) < 0
