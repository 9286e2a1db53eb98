from support import run_python

from canter.cli.parser import parse
from canter.config.config import all_declarations, tagged
from canter.config.declaration import Tag


def test_help_lists_every_setting_and_imports_no_jax():
    result = run_python("-X", "importtime", "-m", "canter", "train", "--help")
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
