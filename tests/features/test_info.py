"""The numbers in the info of an episode's last step."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from shop import Shop
from support import random_policy, read_csv, run_command, train_tiny

import canter
from canter.collect.info import MOST_NAMES
from canter.envs.results import episode_info
from canter.evaluation.scoring import standard_error

LATE = 'late, "odd"'
POLICY = random_policy(Shop.observation_space, Shop.action_space)


def test_they_reach_every_record_of_a_run():
    rows = []
    run = train_tiny(Shop, env_option={"price": 2, "late": 20}, callback=rows.append, eval_every=96)
    table = pd.DataFrame(run.metrics)
    pd.testing.assert_frame_equal(
        table, pd.read_csv(run.run_dir / "metrics.csv"), check_dtype=False
    )
    assert (table["info/profit"] == 8).all() and rows[-1]["info/profit"] == 8
    assert set(table["eval_info/profit"].dropna()) == {8} and "info/note" not in table
    # Each copy ends 4 episodes in a rollout, so its 21st is in the sixth.
    assert table[f"info/{LATE}"].fillna(0).tolist() == [0] * 5 + [7] * 5
    assert table["success_rate"].iloc[-1] == 0.5 and "info/success" not in table
    assert run.info["profit"] == 8
    assert b"info/profit" in next(run.run_dir.glob("tensorboard/*")).read_bytes()

    titles = [axes.get_title("left") for axes in canter.plot(run, info=["profit"]).axes]
    assert titles[1:] == ["Success rate", "info/profit"]
    with pytest.raises(canter.CanterError, match=r"no number called 'loss'.*profit"):
        canter.plot(run, info=["loss"])
    (group,) = json.loads(run_command(["report", str(run.run_dir), "--json"]).out)
    page = (run.run_dir / "report.html").read_text()
    assert group["info/profit"] == 8 and "info/profit" in page
    assert page.count("<img") == page.count('"><ul') + page.count('">\n<ul')  # Each has a legend.


def test_a_run_resumes_from_before_a_name_came(no_plots, capsys):
    def copy_as_if_killed(training):
        if training.steps == 64:
            training.save()
        if training.steps == 256:
            shutil.copytree("run", "killed", ignore=shutil.ignore_patterns(".lock"))

    options = {"env_option": {"late": 20}, "eval_every": 0}
    train_tiny(Shop, out="run", hook=copy_as_if_killed, **options)
    assert f"info/{LATE}" in read_csv(Path("killed/metrics.csv"))[0]
    table = canter.resume("killed", hook=lambda training: None).metrics
    assert "Warning" not in capsys.readouterr().err
    assert table["step"].tolist() == list(range(32, 321, 32)) and table[f"info/{LATE}"][-1] == 7


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_a_vector_environment_gives_each_copy_its_own(mode):
    copies = [lambda: Shop(price=1, late=9), lambda: Shop(price=3)]
    score = canter.evaluate(POLICY, SyncVectorEnv(copies, autoreset_mode=mode), episodes=4)
    assert score.info == {"profit": 8, LATE: 7} and score.success_rate == 0.5


def test_only_finite_single_numbers_count():
    given = {"a": True, "b": np.array([2]), "c": np.nan, "d": "3", "e": {"f": 1}, 4: 4, "g\n": 5}
    assert episode_info(given) == {"a": 1, "b": 2, "g\\n": 5}
    assert episode_info({"success": 0.7}) == {"success": 0.7}
    assert episode_info({"success": 1.0, "huge": 1e308}) == {"success": 1, "is_success": 1}
    assert episode_info({"success": True, "is_success": False}) == {"is_success": 0}


def test_names_past_the_limit_are_left_out_with_a_warning():
    class Wordy(gymnasium.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:4], {f"n{index}": index for index in range(60)}

    with pytest.warns(UserWarning, match="first 50 numbers.*n50"):
        assert len(canter.evaluate(POLICY, Wordy(Shop()), episodes=2).info) == MOST_NAMES


def test_the_standard_error_counts_each_game_once():
    returns = np.array([1.0, 2.0, 6.0])
    assert standard_error(returns, np.arange(3)) == pytest.approx((7 / 3) ** 0.5)
    twice = standard_error(returns.repeat(2), np.arange(3).repeat(2))
    assert twice == pytest.approx((7 / 3) ** 0.5)
    assert standard_error(returns, np.zeros(3)) is None
