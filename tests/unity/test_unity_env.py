"""`canter.UnityEnv` from end to end, on the stand-in player."""

import numpy as np
import pytest
from support import free_port
from unity_support import BUILDS, is_running, reported

import canter
from canter import CanterError
from canter.runs.checkpoints import read_checkpoint
from canter.runs.folder import RunFolder

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.mark.slow
def test_unity_env_trains_resumes_and_evaluates_with_a_late_behaviour():
    words = ["--report", "report.jsonl", "--late-after", "400"]
    game = canter.UnityEnv(BUILDS / "Traps", time_scale=3, env_args=words, parameters={"g": 2})
    settings = {"algo": "a2c", "hidden": [], "image_layout": "flat", "gamma": 0.1, "quiet": True}
    settings |= {"learning_rate": 0.1, "learning_rate_schedule": "constant", "final_episodes": 3}
    run = canter.train(game, steps=5000, out="run", **settings)
    assert len(reported("start")) == 1 and reported("parameter")[0]["value"] == 2
    assert run.by_policy["Late"]["mean_return"] == run.by_policy["Echo"]["mean_return"] == 5

    assert {policy._architecture.unity_package for policy in run.policies.values()} == {"3.0.0"}

    late = run.policies["Late"]._weights
    resumed = canter.resume("run", steps=run.steps + 64, quiet=True)  # Over before Late appears.
    np.testing.assert_equal(resumed.policies["Late"]._weights, late)
    assert "Late" in read_checkpoint(RunFolder.open("run"), print)["trainer"]["learners"]

    evaluation = canter.evaluate(run.policies, game, episodes=7)
    assert evaluation.by_policy["Echo"].returns == (5,) * 7
    with pytest.raises(CanterError, match="needs a policy for each of"):
        canter.evaluate(run.policies["Echo"], game)
    assert not any(is_running(start["pid"]) for start in reported("start"))


def test_worker_id_chooses_the_port():
    port = free_port()
    words = ["--report", "report.jsonl", "--fault", "version"]
    game = canter.UnityEnv(BUILDS / "Basic", base_port=port - 3, worker_id=3, env_args=words)
    with pytest.raises(CanterError, match="speaks version"):
        canter.train(game)
    assert str(port) in reported("start")[0]["argv"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"frame_stack": 2}, "Stacked Vectors"),
        ({"max_episode_steps": 9}, "Max Step"),
        ({"env_timeout": 9}, "timeout_wait"),
        ({"eval_every": 9}, "environment of its own"),
        ({"workers": 2, "num_envs": 2}, "processes already"),
    ],
)
def test_settings_that_cannot_apply_to_a_game_are_refused(settings, message):
    with pytest.raises(CanterError, match=message):
        canter.train(canter.UnityEnv(BUILDS / "Basic"), **settings)
