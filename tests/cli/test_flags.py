import pytest
from support import run_python

from canter.cli.parser import parse
from canter.config.config import all_declarations, tagged
from canter.config.declaration import Tag


def test_help_lists_every_setting_and_imports_no_jax():
    result = run_python("-X", "importtime", "-m", "canter", "train", "--help-all")
    for name in all_declarations().keys() - {"env", *tagged(Tag.OFFLINE)}:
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


@pytest.mark.parametrize("command", ["train", "check", "imitate", "sweep", "tune"])
def test_help_is_short_and_points_to_the_rest(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    with pytest.raises(SystemExit):
        parse([command, "--help"])
    shown = capsys.readouterr().out
    assert len(shown.splitlines()) < 48 and "--help-all" in shown and "--out" in shown
    assert "--learning-rate" not in shown
    assert parse([command, "X", "--learning-rate", "1"])["learning_rate"] == "1"
