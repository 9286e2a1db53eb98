"""`canter unity` and `canter.UnityEnv` from end to end, on the stand-in player."""

import json
import signal
import struct
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from support import AS_IN_A_TERMINAL, free_port, read_csv
from tensorboardX.proto import event_pb2
from unity_support import BUILDS, is_running, reported

import canter
from canter import CanterError
from canter.cli.main import main
from canter.envs.unity.environment import UnityEnvironment
from canter.runs.checkpoints import read_checkpoint
from canter.runs.folder import RunFolder
from canter.runs.plots import plot_runs

BASIC = """
behaviors:
  Basic:
    max_steps: {steps}
    summary_freq: 200
    checkpoint_interval: 200
    keep_checkpoints: 2
    hyperparameters: {{buffer_size: 100, batch_size: 50, learning_rate: 0.01}}
    network_settings: {{hidden_units: 8, num_layers: 1}}
"""
CURRICULUM = """
environment_parameters:
  wall:
    curriculum:
      - value: 1
        completion_criteria:
          {behavior: Basic, measure: progress, threshold: 0.5, require_reset: true}
      - value: 2
"""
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


pytestmark = pytest.mark.usefixtures("no_plots")


def command(config, game, words=""):
    Path("a.yaml").write_text(config)
    flags, _, for_game = words.partition("--env-args")
    own = ["unity", "a.yaml", "--env", str(BUILDS / game), "--seed", "0", *flags.split()]
    return [*own, "--env-args", "--report", "report.jsonl", *for_game.split()]


def tags(folder):
    data, found = (Path(folder) / "events.out.tfevents.canter").read_bytes(), defaultdict(dict)
    while data:
        (length,) = struct.unpack_from("<Q", data)
        event, data = event_pb2.Event.FromString(data[12 : 12 + length]), data[16 + length :]
        for value in event.summary.value:
            assert event.step not in found[value.tag] or value.tag == "Hyperparameters"
            found[value.tag][event.step] = value.simple_value
    return found


def packages(folder):
    return {canter.load(folder, which)._architecture.unity_package for which in ("best", "last")}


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


def test_a_runs_whole_life(capsys):
    def fails_with(message, words):
        return main(words) == 1 and message in capsys.readouterr().err

    first = BASIC.format(steps=600) + CURRICULUM
    assert fails_with("holds none", command(first, "Basic", "--resume"))
    assert fails_with(
        "Did you mean Basic", command(first, "Basic", "--env-args --behavior-name Basik")
    )
    assert not Path("results/ppo").exists()
    Path("report.jsonl").unlink()

    assert main(command(first, "Basic", "--env-args --fault crash --fault-once once")) == 0
    assert "Unlike mlagents-learn" in (err := capsys.readouterr().err) and "restarted" in err
    assert [each["value"] for each in reported("parameter")] == [1, 1, 2]
    assert len(reported("reset")) == 3
    models = sorted(map(str, Path("results/ppo").rglob("*.onnx")))
    assert [Path(model).stem for model in models] == ["Basic", "Basic-400", "Basic-600"]
    assert Path(models[0]).read_bytes() == Path(models[2]).read_bytes()
    assert fails_with("--resume", command(first, "Basic"))
    assert fails_with("canter unity", ["resume", "results/ppo"])
    assert fails_with("whole log is in", command(first, "Basic", "--force --env-args --fault exit"))
    wider = first.replace("hidden_units: 8", "hidden_units: 9")
    assert fails_with("hidden_units 8, which cannot change", command(wider, "Basic", "--resume"))
    assert packages("results/ppo") == {"3.0.0"}
    Path(models[0]).unlink()
    words = "unity results/ppo/configuration.yaml --resume --env-args --package-version 2.0.1"
    assert main(words.split()) == 0 and "has reached its max_steps" in capsys.readouterr().err
    assert packages("results/ppo") == {"2.0.1"} and Path(models[0]).exists()

    assert main(command(BASIC.format(steps=1000) + CURRICULUM, "Basic", "--resume")) == 0
    assert reported("parameter")[-1]["value"] == 2 and packages("results/ppo") == {"3.0.0"}
    found = tags("results/ppo/Basic")
    assert found["Environment/Lesson Number/wall"] == {200: 0, 400: 0, 600: 1, 800: 1, 1000: 1}

    words = "--run-id second --initialize-from ppo"
    assert main(command(BASIC.format(steps=50), "Basic", words)) == 0  # Too short for an update.
    old, new = (canter.load(f"results/{name}", "last")._weights for name in ("ppo", "second"))
    np.testing.assert_equal(new, old)


@pytest.mark.parametrize("words", ["", "--inference"])
@pytest.mark.posix
def test_ctrl_c_saves_a_model_and_ends_the_game(words):
    config = BASIC.format(steps=10**7).replace("checkpoint_interval: 200", "")
    if words:
        assert main(command(BASIC.format(steps=100), "Basic")) == 0
    before = {path: path.stat().st_mtime_ns for path in Path("results").rglob("*")}
    with subprocess.Popen(
        [sys.executable, "-c", AS_IN_A_TERMINAL, *command(config, "Basic", words)],
        stderr=subprocess.PIPE,
        text=True,
    ) as trainer:
        assert any("step 400" in line for line in trainer.stderr)
        trainer.send_signal(signal.SIGINT)
        last_words = trainer.stderr.read()
    assert trainer.returncode == 130 and not is_running(reported("start")[-1]["pid"])
    assert reported("quit")[-1]["status"] == 0
    if words:
        assert before == {path: path.stat().st_mtime_ns for path in Path("results").rglob("*")}
    else:
        assert "--resume" in last_words and Path("results/ppo/Basic.onnx").exists()
        assert read_checkpoint(RunFolder.open("results/ppo"), print)["position"]["steps"] >= 400


def test_stopping_the_editor_ends_the_run_in_order(capsys):
    port = str(free_port())
    Path("a.yaml").write_text(BASIC.format(steps=10**7))
    words = ["--editor-port", port, "--editor", "--wait-for-trainer", "--fault", "quit"]
    with subprocess.Popen(
        [sys.executable, BUILDS / "Basic", *words, "--fault-after", "500"]
    ) as editor:
        assert main(["unity", "a.yaml", "--editor-port", port]) == 0
    assert editor.returncode == 0 and "left Play mode" in capsys.readouterr().err
    assert Path("results/ppo/Basic.onnx").exists()


def test_a_late_behaviour_that_the_config_lacks_loses_nothing(capsys, monkeypatch):
    def step(self, actions, step=UnityEnvironment.step):
        if len(reported("episode")) == 20 and "New" not in self.behaviors:
            self.behaviors["New"] = self.behaviors["Basic"]
        return step(self, actions)

    monkeypatch.setattr(UnityEnvironment, "step", step)
    assert main(command(BASIC.format(steps=10**7), "Basic")) == 1
    assert "has the behaviour 'New'" in (err := capsys.readouterr().err) and "Saved:" in err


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
