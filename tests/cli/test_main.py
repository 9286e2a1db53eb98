import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import run_python, same_weights

import canter
from canter.cli.main import main
from canter.cli.parser import parse
from canter.config.config import all_declarations
from canter.config.yaml_files import read_file

NOISY = """
import os
import gymnasium

def make(g=10.0):
    print("from Python")
    os.write(1, b"from C\\n")
    return gymnasium.make("Pendulum-v1", g=g)

def broken():
    return 1 / 0
"""
TINY = ["--hidden", "8", "--num-envs", "2", "--rollout-steps", "16", "--final-episodes", "1"]


def test_help_lists_every_setting_and_imports_no_jax():
    result = run_python("-X", "importtime", "-m", "canter", "train", "--help")
    for name in all_declarations().keys() - {"env"}:
        assert f"--{name.replace('_', '-')}" in result.stdout
    assert "canter.cli.parser" in result.stderr and "jax" not in result.stderr


def test_only_typed_flags_are_passed_on():
    flags = parse(["train", "X", "--learning_rate=1e-3", "--target-return", "-1e2", "--no-preset"])
    settings = {name: flags[name] for name in flags.keys() & all_declarations()}
    assert settings == {
        "env": "X",
        "learning_rate": "1e-3",
        "target_return": "-1e2",
        "preset": False,
    }


def test_json_is_all_that_stdout_holds():
    Path("noisy.py").write_text(NOISY)
    words = ["noisy.py:make", "--env-option", "g=0", "--max-episode-steps", "1", "--steps", "64"]
    trained = run_python("-m", "canter", "train", *words, *TINY, "--out", "run", "--json")
    result = json.loads(trained.stdout)
    assert result.keys() == {
        *("run_dir", "steps", "mean_return", "std_return", "seconds", "steps_per_second")
    }
    assert (result["run_dir"], result["steps"]) == ("run", 64)
    assert "from C" in trained.stderr and "100%  64 steps" in trained.stderr
    assert "\x1b" not in trained.stderr and "\r" not in trained.stderr
    assert read_file("run/config.yaml")["env_option"] == {"g": 0}

    folder = Path("run").resolve()
    scored = run_python("-m", "canter", "eval", folder, "--episodes", "3", "--json", cwd="run")
    result = json.loads(scored.stdout)
    assert result.keys() == {"mean_return", "std_return", "episodes"} and result["episodes"] == 3
    assert -17 < result["mean_return"] < 0, "the run's time limit of one step holds"


def test_a_second_command_compiles_nothing_and_gives_the_same_weights(tmp_path):
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "JAX_LOG_COMPILES": "1"}
    del environment["JAX_COMPILATION_CACHE_DIR"]
    command = ["-m", "canter", "train", "CartPole-v1", "--no-preset", "--steps", "64", *TINY]
    logs = [
        run_python(*command, "--out", out, *flags, env=environment).stderr
        for out, flags in (("a", []), ("b", []), ("c", ["--seed", "1", "--gamma", "0.5"]))
    ]
    compiled = logs[0].count("Finished XLA compilation")
    assert compiled > 0
    assert [log.count("compilation cache hit") for log in logs] == [0, compiled, compiled]
    assert same_weights("a", "b") and not same_weights("a", "c")


@pytest.mark.posix
def test_a_terminal_gets_a_live_bar_and_ctrl_c_saves_the_policy():
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "canter", "train", "CartPole-v1", "--steps", "1e9"]
    with subprocess.Popen(
        [*command, "--out", "[red]run"],
        stderr=theirs,
        env=os.environ | {"TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(theirs)
        try:
            shown = b""
            while b"left, mean return" not in shown:
                shown += os.read(ours, 4096)
            process.send_signal(signal.SIGINT)
            while b"canter resume '[red]run'" not in shown:
                shown += os.read(ours, 4096)
            assert process.wait(60) == 130
        finally:
            process.kill()
    assert b"\x1b[" in shown
    assert canter.load("[red]run").act([0, 0, 0, 0]) in (0, 1)


def test_eval_and_plot(trained_run, capsys):
    run = str(trained_run.run_dir)
    assert main(["eval", run, "--episodes", "2", "--stochastic", "--max-episode-steps", "7"]) == 0
    assert main(["plot", run, run, "--x", "seconds"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "Mean return 7.00 ± 0.00 over 2 episodes.",
        "The plot is in curves.png",
    ]
    assert Path("curves.png").stat().st_size > 10_000


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian CartPole-v1", "Did you mean train?"),
        ("train CartPole-v1 --lerning-rate 1", "Did you mean --learning-rate?"),
        ("train CartPole-v1 --steps many", "steps must be a whole number"),
        ("train CartPole-v1 --env-option g", "key=value"),
        ("train CartPole-v1 --config missing.yaml", "missing.yaml"),
        ("eval .", "not a Canter run"),
        ("plot", "RUN"),
    ],
)
def test_a_mistake_gets_one_line(words, message, capsys):
    assert main(words.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("Error: ") and message in line


def test_the_users_own_traceback_is_shown_without_canters(capsys):
    Path("noisy.py").write_text(NOISY)
    assert main(["train", "noisy.py:broken"]) == 1
    shown = capsys.readouterr().err
    assert "return 1 / 0" in shown and "ZeroDivisionError" in shown and "source.py" not in shown
    with pytest.raises(ZeroDivisionError):
        main(["train", "noisy.py:broken", "--debug"])
