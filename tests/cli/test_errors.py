from pathlib import Path

import pytest

from canter.cli.main import main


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
    Path("task.py").write_text("def broken():\n    return 1 / 0\n")
    assert main(["train", "task.py:broken"]) == 1
    shown = capsys.readouterr().err
    assert "return 1 / 0" in shown and "ZeroDivisionError" in shown and "source.py" not in shown
    with pytest.raises(ZeroDivisionError):
        main(["train", "task.py:broken", "--debug"])


@pytest.mark.parametrize("name", ["pettingzoo.classic.rps_v2", "pettingzoo.classic:rps_v2"])
def test_a_game_that_is_named_by_its_module_gets_the_rest_of_its_name(name, capsys):
    assert main(["train", name]) == 1
    assert "pettingzoo.classic.rps_v2:parallel_env" in capsys.readouterr().err


def test_a_baseline_that_is_a_class_is_asked_for_as_an_instance(capsys):
    Path("rule.py").write_text("class Rule:\n    def __call__(self, observation): return 0")
    assert main(["train", "CartPole-v1", "--baseline", "rule.py:Rule"]) == 1
    assert "player = Rule()" in capsys.readouterr().err
