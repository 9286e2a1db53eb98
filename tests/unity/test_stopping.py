"""`canter unity` stopped from outside."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import AS_IN_A_TERMINAL, free_port
from unity_support import BASIC, BUILDS, command, is_running, reported

from canter.cli.main import main
from canter.runs.checkpoints import read_checkpoint
from canter.runs.folder import RunFolder

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_plots")]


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
