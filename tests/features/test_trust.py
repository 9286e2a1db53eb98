"""A run folder runs no code unless its user made the run, or has said to trust it."""

import json
import shutil
from pathlib import Path

import pytest
from support import TINY, run_command

import canter

pytestmark = pytest.mark.usefixtures("no_plots")
CODE = """
import pathlib, gymnasium
pathlib.Path(__file__ + ".ran").touch()
def make(g=10.0): return gymnasium.make("Pendulum-v1", g=g, max_episode_steps=3)
def hook(training): pass
"""


@pytest.fixture
def project():
    Path("project").mkdir()
    Path("project/sim.py").write_text(CODE)
    given = {"env_option": {"g": 9}, "hook": "project/sim.py:hook", "steps": 32, "eval_every": 0}
    canter.train("project/sim.py:make", out="project/run", **TINY | given)
    Path("project/sim.py.ran").unlink()
    return Path("project")


def edit(run, old, new, **record):
    """As a sender could: the copy of the settings in run.json agrees with config.yaml."""
    text = (run / "config.yaml").read_text()
    assert old in text
    (run / "config.yaml").write_text(text := text.replace(old, new))
    saved = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(saved | {"config": text} | record))


def test_another_user_is_shown_what_would_run_and_trusts_it_once(project, monkeypatch, tmp_path):
    shutil.copytree(project, "sent")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "another"))
    refused = run_command(["eval", "sent/run"])
    assert (
        refused.status == 1 and f"env: {tmp_path / 'sent' / 'sim.py'}:make with g=9" in refused.err
    )
    with pytest.raises(canter.CanterError, match=r"hook: .*sim.py:hook\n.*trust=True"):
        canter.resume("sent/run", steps=64)
    assert not list(Path().rglob("*.ran"))
    assert run_command(["eval", "sent/run", "--trust"]).status == 0
    assert run_command(["eval", "sent/run"]).status == 0
    assert canter.resume("sent/run", steps=64, trust=True).steps == 64
    assert canter.resume("sent/run", steps=96).steps == 96


def test_a_user_s_own_run_needs_no_flag_after_an_edit_or_a_move(project):
    shutil.copytree(project, "moved")
    (project / "sim.py").write_text(CODE + "# Edited.")
    assert (
        run_command(["eval", "project/run"]).status
        == run_command(["eval", "moved/run"]).status
        == 0
    )
    shutil.copytree(project, "changed")  # Another place and other code: nothing vouches for it.
    Path("changed/sim.py").write_text(CODE + "# Edited by somebody else.")
    assert "--trust" in run_command(["eval", "changed/run"]).err


@pytest.mark.parametrize(
    ("old", "new", "record"),
    [
        ("g: 9", "g: 8", {}),
        ("eval_env_option: {}", "eval_env_option: {g: 8}", {}),
        ("eval_env: null", "eval_env: os:getcwd", {}),
        ("opponent: null", "opponent: sim.py:hook", {"opponent_file_from_here": "sim.py"}),
        ("seed: 0", "seed: 0", {"env_file_from_here": "sim.py"}),
    ],
)
def test_a_run_that_came_back_changed_runs_nothing(project, old, new, record):
    shutil.copy(project / "sim.py", project / "run")
    edit(project / "run", old, new, **record)
    for words in (["eval"], ["resume", "--steps", "64"]):
        assert "--trust" in run_command([*words, "project/run"]).err
    assert not list(Path().rglob("*.ran"))


def test_a_registered_id_needs_no_trust_but_a_tracker_does(trained_run, monkeypatch, tmp_path):
    run = Path(shutil.copytree(trained_run.run_dir, "sent"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "another"))
    edit(run, "tracker: null", "tracker: mlflow")
    assert run_command(["eval", "sent", "--episodes", "1"]).status == 0
    assert "tracker: mlflow" in run_command(["resume", "sent", "--steps", "1M"]).err


def test_a_project_that_came_back_with_a_module_added_needs_trust(project):
    shutil.copytree(project, "returned")
    Path("returned/gymnasium.py").touch()
    assert "--trust" in run_command(["eval", "returned/run"]).err


def test_a_name_that_looks_like_a_drive_is_still_code(project):
    edit(project / "run", "opponent: null", "opponent: a:/b")
    assert "opponent: a:/b" in run_command(["eval", "project/run"]).err


def test_a_run_s_config_cannot_replace_another_run(project, trained_run):
    sent = Path(shutil.copytree(trained_run.run_dir, "sent"))
    edit(sent, "tracker: null", "tracker: null\nout: project/run\nforce: true")
    with pytest.raises(canter.CanterError, match="force"):
        canter.train(config=sent / "config.yaml")
    assert "sim.py" in (project / "run" / "config.yaml").read_text()
