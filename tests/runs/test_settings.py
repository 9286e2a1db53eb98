"""A run's settings come back as they were, whatever is left of config.yaml and run.json."""

import json
import shutil
from pathlib import Path

import pytest

import canter
from canter import CanterError
from canter.runs.checkpoints import save_checkpoint
from canter.runs.folder import RunFolder
from canter.unity.read_config import read_unity_config
from canter.unity.results import claimed

OPTIONS = {"size": 125, "walls": [1, 22], "name": "é long " * 20}


@pytest.fixture
def new(old):
    old.write_config(old.read_config() | {"stop_kl": 0.025, "env_option": OPTIONS})
    return old


def edit(folder, before, after):
    content = folder.config_file.read_bytes()
    assert before in content
    folder.config_file.write_bytes(content.replace(before, after))


def cuts(content):
    """Places in the first lines, which have the options, and in the last."""
    return [*range(0, 360, 23), *range(len(content) - 12, len(content) - 2)]


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_a_cut_file_is_restored(new, line_end):
    whole, content = new.read_config(), new.config_file.read_bytes().replace(b"\n", line_end)
    for length in cuts(content):
        new.config_file.write_bytes(content[:length])
        said = []
        assert new.read_config(said.append) == whole and "restored" in said[0]
    new.config_file.unlink()
    with pytest.warns(UserWarning, match="lacks env, algo"):
        assert new.read_config() == whole


def test_in_format_1_it_is_refused(old):
    edit(old, b"stop_kl: null", b"stop_kl: 0.025")
    content = old.config_file.read_bytes()
    for length in cuts(content):
        old.config_file.write_bytes(content[:length])
        with pytest.raises(CanterError, match=r"config\.yaml"):
            old.read_config()
    old.config_file.write_bytes(content.replace(b"gamma: 0.99\n", b""))
    with pytest.raises(CanterError, match="lacks gamma, so"):
        old.read_config()


def test_edits_hold_and_missing_lines_are_restored(new):
    whole, said = new.read_config(), []
    edit(new, b"gamma: 0.99\n", b"")
    edit(new, b"  size: 125\n", b"")
    edit(new, b"epochs: 10", b"epochs: 1")
    _, last_lines = new.config_file.read_bytes().split(b"stop_kl: 0.025")
    edit(new, b"stop_kl: 0.025" + last_lines, b"stop_kl: 0.02")
    assert new.read_config(said.append) == whole | {"epochs": 1}
    for words in ("env option size", "lacks gamma, stop_kl", "epochs is 1 (was 10)"):
        assert words in " ".join(said)


def test_a_run_from_before_a_limit_opens_but_an_edit_is_held_to_it(old):
    edit(old, b"epochs: 10", b"epochs: 5000")
    old.write_config(old.read_config())
    assert old.read_config()["epochs"] == 5000
    edit(old, b"epochs: 5000", b"epochs: 6000")
    with pytest.raises(CanterError, match="at most 1,000"):
        old.read_config()


def test_a_cut_record_is_refused_or_comes_from_a_checkpoint(old):
    record = Path("old/run.json")
    record.write_bytes(record.read_bytes()[:90])
    with pytest.raises(CanterError, match=r"run\.json is damaged"):
        canter.load("old")
    save_checkpoint(old, 65, {})
    with pytest.warns(UserWarning, match=r"run\.json is damaged, so its copy"):
        assert RunFolder.open("old").record == old.record


def test_a_record_that_lacks_a_key_is_not_resumed(old):
    del old.record["most_steps"]
    Path("old/run.json").write_text(json.dumps(old.record))
    with pytest.raises(CanterError, match=r"run\.json lacks most_steps"):
        canter.resume("old", steps=96)


def test_a_cut_unity_configuration_is_restored_before_it_is_used():
    with claimed(read_unity_config(None, {})):
        file = Path("results/ppo/configuration.yaml")
    whole = file.read_bytes()
    file.write_bytes(whole[: whole.index(b"  hyperparameters")])
    resuming = claimed(read_unity_config(str(file), {"resume": True}))
    with pytest.raises(CanterError, match="had been cut short"), resuming:
        pass
    assert file.read_bytes() == whole


def test_a_copied_project_uses_its_own_environment_and_a_run_copied_alone_the_first(old):
    first = Path("a/task.py").resolve()
    RunFolder.create(Path("a/run"), {"env": f"{first}:make"}, policies={"default": []})
    first.touch()
    shutil.copytree("a", "b")
    shutil.copytree("a/run", "alone/run")

    def env_of(run):
        said = []
        return RunFolder.open(run).read_config(said.append)["env"], said

    assert env_of("a/run") == env_of("alone/run") == (f"{first}:make", [])
    env, (said,) = env_of("b/run")
    assert env == f"{Path('b/task.py').resolve()}:make" and f"config.yaml has {first}" in said

    chosen = Path(shutil.copytree("a", "c"), "task.py").resolve()
    Path("b/run/config.yaml").write_text(f"env: {chosen}:make\n", encoding="utf-8")
    assert env_of("b/run")[0] == f"{chosen}:make"
