"""Killed writes, links, files that other programs hold, and names that differ only in case."""

import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest
import safetensors.numpy

import canter
from canter import CanterError
from canter.runs import locking
from canter.runs.checkpoints import save_checkpoint
from canter.runs.folder import RunFolder
from canter.runs.logs import RunLog
from canter.runs.tensor_files import write_tensors
from canter.system.files import write_atomically
from canter.training.recording.scores import Scores
from canter.unity.read_config import read_unity_config
from canter.unity.results import Results, claimed

posix = pytest.mark.skipif(os.name == "nt", reason="Windows has other links and permissions.")


def write_everything(path):
    with locking.locked(Path(path)):
        folder = RunFolder.open(path)
        folder.write_config({"seed": 1})
        with closing(RunLog(folder, ["kl"], dict.fromkeys(["metrics", "episodes", "events"], 9))):
            save_checkpoint(folder, 64, {})
        Scores().save_policies(folder, "default", canter.load("spare"))


def test_nothing_of_a_killed_write_stays(old, monkeypatch):
    def save_until_killed(arrays, path, header):
        path.with_name("any name").touch()
        shutil.copytree("old", "killed")

    before = sorted(path.relative_to("old") for path in Path("old").rglob("*"))
    Path("old/policies/default/.tmpAb3xYz").touch()  # As format 1 left them.
    monkeypatch.setattr(safetensors.numpy, "save_file", save_until_killed)
    save_checkpoint(old, 99, {})
    with locking.locked(Path("killed")):
        after = sorted(path.relative_to("killed") for path in Path("killed").rglob("*"))
    assert after == [Path(".lock"), *before]


@posix
@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_no_file_is_written_through_a_link(old, link):
    shutil.copytree("old", "spare")
    Path("old/.lock").write_text("Mine.")
    files = [file.relative_to("old") for file in Path("old").rglob("*") if file.is_file()]
    shutil.copytree("old", "outside")
    before = {file: Path("outside", file).read_bytes() for file in files}
    for file in files:
        Path("old", file).unlink()
        link(Path("outside", file).absolute(), Path("old", file))
    write_everything("old")
    assert {file: Path("outside", file).read_bytes() for file in files} == before


@posix
@pytest.mark.parametrize(
    "name", ["checkpoints", "policies", "policies/default", "tensorboard", ".replaced", ".deleted"]
)
def test_no_folder_is_written_through_a_link(old, name):
    shutil.copytree("old", "spare")
    shutil.copytree("old", "outside")
    Path("outside/.a.partial").touch()
    before = {file: file.stat().st_mtime_ns for file in Path("outside").rglob("*")}
    shutil.rmtree(Path("old", name), ignore_errors=True)
    Path("old", name).symlink_to(Path("outside", "" if name[0] == "." else name).absolute())
    if name.startswith(("checkpoints", "policies")):
        with pytest.raises(CanterError, match=f"{name} is a link"):
            write_everything("old")
    else:
        write_everything("old")
    locking.discard(old.path)
    assert {file: file.stat().st_mtime_ns for file in Path("outside").rglob("*")} == before


@posix
def test_a_run_may_itself_be_a_link(old):
    shutil.copytree("old", "spare")
    Path("link").symlink_to("old")
    write_everything("link")
    assert old.config_file.read_text() == "seed: 1\n"


@posix
def test_a_unity_behaviour_may_not(old):
    with claimed(read_unity_config(None, {})):
        Path("results/ppo/Ball").symlink_to(old.path)
    resuming = claimed(read_unity_config(None, {"resume": True}))
    with pytest.raises(CanterError, match="Ball is a link"), resuming:
        pass


@posix
def test_an_archive_has_the_mode_of_any_other_file():
    Path("run").mkdir(mode=0o700)
    write_tensors(Path("run/archive"), {})
    Path("run/other").touch()
    assert Path("run/archive").stat().st_mode == Path("run/other").stat().st_mode


def test_a_file_that_is_held_for_a_moment_is_waited_for(monkeypatch):
    refusals, replace = [PermissionError()] * 2, Path.replace

    def held(source, target):
        if refusals:
            raise refusals.pop()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", held)
    write_atomically(Path("file"), b"new")
    assert Path("file").read_bytes() == b"new"


def test_an_old_checkpoint_that_is_held_stays_until_later(old, monkeypatch):
    def held(path, missing_ok=False):
        raise PermissionError

    save_checkpoint(old, 65, {})
    with monkeypatch.context() as patched:
        patched.setattr(Path, "unlink", held)
        save_checkpoint(old, 66, {})
    save_checkpoint(old, 67, {})
    assert len(list(old.checkpoint_folder.iterdir())) == 2


def test_names_that_differ_only_in_case_get_a_folder_each(old):
    names, results = ["Red", "red", "RED"], Results(Path("results"))
    for name in names:
        Scores().save_policies(old, name, canter.load("old"))
        results.folder_path(name).mkdir(parents=True)
    for paths in (
        [old.policy_file(name, "best") for name in names],
        [results.folder_path(name) for name in names],
    ):
        assert len({str(path).lower() for path in paths}) == 3 and all(map(Path.exists, paths))
    assert len({str(results.model_file(name)).lower() for name in names}) == 3


def test_such_names_keep_the_folders_that_they_have(old):
    for name in ("Red", "red"):
        Path("old/policies", name).mkdir(exist_ok=True)
    if len(list(Path("old/policies").iterdir())) < 3:
        pytest.skip("This file system ignores case.")
    assert [old.policy_file(name, "best").parent.name for name in ("Red", "red")] == ["Red", "red"]
