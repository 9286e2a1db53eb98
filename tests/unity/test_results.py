"""The results folder of `canter unity`: writing it, resuming it and starting from it."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from support import run_command
from unity_support import BASIC, command, reported, tags

import canter
from canter.cli.main import main

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("no_plots"),
    pytest.mark.xdist_group("unity_results"),
]

CURRICULUM = """
environment_parameters:
  wall:
    curriculum:
      - value: 1
        completion_criteria:
          {behavior: Basic, measure: progress, threshold: 0.5, require_reset: true}
      - value: 2
"""
FIRST = BASIC.format(steps=600) + CURRICULUM


def packages(folder):
    return {canter.load(folder, which)._architecture.unity_package for which in ("best", "last")}


def saved_files():
    """The content of every file in the results, but for the game's own logs."""
    files = [path for path in Path("results").rglob("*") if path.is_file()]
    return {path: path.read_bytes() for path in files if path.suffix != ".log"}


@pytest.fixture(scope="module")
def first(in_shared_folder):
    """A finished run with a curriculum, whose game crashed once."""
    with in_shared_folder() as folder:
        trained = run_command(command(FIRST, "Basic", "--env-args --fault crash --fault-once once"))
    assert trained.status == 0, trained.err
    return SimpleNamespace(folder=folder, err=trained.err)


@pytest.fixture
def finished(first):
    """A copy of the first run, with its game's report, in the test's own folder."""
    shutil.copytree(first.folder, ".", dirs_exist_ok=True)


@pytest.mark.parametrize(
    ("words", "message"),
    [("--resume", "holds none"), ("--env-args --behavior-name Basik", "Did you mean Basic")],
)
def test_a_run_that_cannot_start_leaves_no_results(words, message, capsys):
    assert main(command(FIRST, "Basic", words)) == 1 and message in capsys.readouterr().err
    assert not Path("results/ppo").exists()


def test_a_run_says_how_it_differs_from_mlagents_learn(first):
    assert "Unlike mlagents-learn" in first.err


def test_a_restarted_game_gets_its_lesson_again_and_a_new_lesson_resets_it(first, finished):
    assert "restarted" in first.err
    assert [each["value"] for each in reported("parameter")] == [1, 1, 2]
    assert len(reported("reset")) == 3


def test_the_latest_models_are_kept_and_the_final_one_is_the_last(finished):
    models = sorted(map(str, Path("results/ppo").rglob("*.onnx")))
    assert [Path(model).stem for model in models] == ["Basic", "Basic-400", "Basic-600"]
    assert Path(models[0]).read_bytes() == Path(models[2]).read_bytes()


@pytest.mark.parametrize(
    ("hidden_units", "words", "message"),
    [
        (8, "", "--resume"),
        (8, "--force --env-args --fault exit", "whole log is in"),
        (9, "--resume", "hidden_units 8, which cannot change"),
    ],
)
def test_a_command_that_fails_leaves_the_results_alone(
    finished, hidden_units, words, message, capsys
):
    before, config = saved_files(), FIRST.replace("units: 8", f"units: {hidden_units}")
    assert main(command(config, "Basic", words)) == 1 and message in capsys.readouterr().err
    assert saved_files() == before


def test_canter_resume_points_to_canter_unity(finished, capsys):
    before = saved_files()
    assert main(["resume", "results/ppo"]) == 1 and "canter unity" in capsys.readouterr().err
    assert saved_files() == before


def test_resuming_writes_the_models_again_for_the_games_package(finished, capsys):
    saved = Path("results/ppo/configuration.yaml")  # It still names the original folder.
    config = yaml.safe_load(saved.read_text(encoding="utf-8"))
    config["checkpoint_settings"]["results_dir"] = str(Path("results").absolute())
    saved.write_text(yaml.safe_dump(config), encoding="utf-8")

    assert packages("results/ppo") == {"3.0.0"}
    Path("results/ppo/Basic.onnx").unlink()
    words = "unity results/ppo/configuration.yaml --resume --env-args --package-version 2.0.1"
    assert main(words.split()) == 0 and "has reached its max_steps" in capsys.readouterr().err
    assert packages("results/ppo") == {"2.0.1"} and Path("results/ppo/Basic.onnx").exists()

    assert main(command(BASIC.format(steps=700) + CURRICULUM, "Basic", "--resume")) == 0
    assert packages("results/ppo") == {"3.0.0"}


def test_another_user_s_run_starts_its_game_only_once_it_is_trusted(finished, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(Path("another").absolute()))
    Path("report.jsonl").unlink()
    words = ["unity", "results/ppo/configuration.yaml", "--resume", "--results-dir", "results"]
    assert "--trust" in run_command(words).err and not Path("report.jsonl").exists()
    assert run_command([*words, "--trust"]).status == run_command(words).status == 0


def test_a_longer_run_carries_on_in_the_lesson_that_it_had_reached(finished):
    Path("report.jsonl").unlink()
    assert main(command(BASIC.format(steps=1000) + CURRICULUM, "Basic", "--resume")) == 0
    assert reported("parameter")[-1]["value"] == 2
    found = tags("results/ppo/Basic")
    assert found["Environment/Lesson Number/wall"] == {200: 0, 400: 0, 600: 1, 800: 1, 1000: 1}


def test_initialize_from_starts_with_the_earlier_weights(finished):
    words = "--run-id second --initialize-from ppo"
    assert main(command(BASIC.format(steps=50), "Basic", words)) == 0  # Too short for an update.
    old, new = (canter.load(f"results/{name}", "last")._weights for name in ("ppo", "second"))
    np.testing.assert_equal(new, old)
