from pathlib import Path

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
