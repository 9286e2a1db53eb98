from pathlib import Path

import pytest
from support import run_command

from canter.cli.main import main


def test_eval_and_plot(trained_run, capsys):
    run = str(trained_run.run_dir)
    assert main(["eval", run, "--episodes", "2", "--stochastic", "--max-episode-steps", "7"]) == 0
    assert main(["plot", run, run, "--x", "seconds"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "Mean return 7.00 ± 0.00 over 2 episodes (standard error 0.00).",
        "The policy samples its actions.",
        "The plot is in curves.png",
    ]
    assert Path("curves.png").stat().st_size > 10_000


@pytest.mark.parametrize(("command", "name"), [("plot", "curves.png"), ("report", "report.html")])
def test_an_unnamed_output_replaces_only_its_own_kind(trained_run, command, name):
    words = [command, *[str(trained_run.run_dir)] * 2]
    assert run_command(words).status == run_command(words).status == 0
    Path(name).write_text("My own work.")
    assert "did not write it" in run_command(words).err and Path(name).read_text() == "My own work."
