"""--force, under failures and under a kill before each change to the disk."""

import errno
import os
import shutil
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import canter
from canter import CanterError
from canter.runs import locking
from canter.runs.checkpoints import read_checkpoint, save_checkpoint
from canter.runs.folder import RunFolder
from canter.training.recording.scores import Scores
from canter.unity.read_config import read_unity_config
from canter.unity.results import Results, claimed

pytestmark = pytest.mark.filterwarnings("ignore:The run that was to replace")


def files_in(path):
    files = (file for file in Path(path).rglob("*") if file.is_file() and file.name != ".lock")
    return {file.relative_to(path).as_posix(): file.read_bytes() for file in files}


@contextmanager
def moments(path, monkeypatch):
    """Yields copies of the folder, as a kill before each rename or deletion would leave it."""
    copies = []

    def noting(change):
        def noted(*arguments, **options):
            copies.append(shutil.copytree(path, Path("moments", str(len(copies)))))
            return change(*arguments, **options)

        return noted

    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", lambda _: None)
        for name in ("replace", "unlink", "rmdir"):
            patched.setattr(Path, name, noting(getattr(Path, name)))
        yield copies


def write_new(path, policy):
    folder = RunFolder.create(path, {"seed": 7}, policies={"default": []}, most_steps=1)
    save_checkpoint(folder, 1, {"is_new": True})
    if policy is None:
        raise CanterError("The disk is full.")
    Scores().save_policies(folder, "default", policy)


@pytest.mark.parametrize("fails", [False, True])
def test_a_kill_at_any_moment_leaves_the_old_run_or_the_new(old, fails, monkeypatch):
    before, policy = files_in("old"), None if fails else canter.load("old")
    with moments(old.path, monkeypatch) as copies, suppress(CanterError), locking.locked(old.path):
        locking.set_aside(old.path)
        write_new(old.path, policy)
    outcomes = []
    for copy in [*copies, old.path]:
        canter.load(copy)
        with locking.locked(copy):
            is_new = "is_new" in read_checkpoint(RunFolder.open(copy), print)
        assert [path.name for path in copy.rglob(".*")] in ([], [".lock"])
        assert is_new or files_in(copy) == before
        outcomes.append(is_new)
    assert len(copies) > 20 and outcomes == sorted(outcomes) and outcomes[-1] != fails


def test_so_does_one_in_unity_results(old, monkeypatch):
    path, flags = Path("results/ppo"), {"force": True}
    with claimed(read_unity_config(None, flags)):
        shutil.copytree("old", path / "Ball")
    before = files_in(path)
    failing = pytest.raises(CanterError, match="disk is full")
    with moments(path, monkeypatch) as copies, failing, claimed(read_unity_config(None, flags)):
        write_new(path / "Other", None)
    for number, copy in enumerate([*copies, path]):
        canter.load(copy / "Ball") if number % 2 else Results.existing(copy, "--resume")
        assert files_in(copy) == before


def killed_early(path):
    hidden = Path(shutil.move(path, "hidden"))
    RunFolder.create(path, {}, policies={"default": []})
    hidden.rename(path / ".replaced")


def test_force_again_keeps_the_first_run_and_says_that_it_is_back(old):
    before = files_in("old")
    killed_early(old.path)
    Path("old/notes.txt").write_text("Mine.")
    said = pytest.warns(UserWarning, match="the old one is back")
    with said, pytest.raises(CanterError) as failure, locking.locked(old.path):
        locking.set_aside(old.path)
        write_new(old.path, None)
    assert "the old one is back" in failure.value.__notes__[0]
    assert files_in("old") == before | {"notes.txt": b"Mine."}


def test_a_run_that_format_1_had_half_set_aside_is_put_together(old):
    before = files_in("old")
    Path("old/.replaced").mkdir()
    old.checkpoint_folder.rename("old/.replaced/checkpoints")
    canter.load("old")
    assert files_in("old") == before


def test_a_reader_leaves_a_replacement_alone_while_it_goes_on(old):
    with locking.locked(old.path):
        locking.set_aside(old.path)
        RunFolder.create(old.path, {}, policies={"new": []})
        assert RunFolder.open("old").policy_names == ["new"]


def test_an_old_run_that_cannot_be_put_back_is_named(old, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    killed_early(old.path)
    monkeypatch.setattr(Path, "replace", refuse)
    with pytest.raises(CanterError, match=r"files are in old.\.replaced"):
        canter.load("old")
