"""A run folder stays whole when a write fails or another process wants it."""

import errno
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.numpy
from support import TINY, Counter

import canter
from canter import CanterError
from canter.runs import locking

pytestmark = pytest.mark.usefixtures("no_plots")


def test_a_full_disk_leaves_the_last_checkpoint_whole(monkeypatch):
    save = safetensors.numpy.save_file

    def save_until_full(arrays, path, header):
        if "step-000000000064" not in path.name:
            return save(arrays, path, header)
        path.write_bytes(b"half")
        code = 112 if sys.platform == "win32" else errno.ENOSPC
        raise safetensors.SafetensorError(f"I/O error: No space left (os error {code})")

    with monkeypatch.context() as patched, pytest.raises(CanterError, match="Free some space"):
        patched.setattr(safetensors.numpy, "save_file", save_until_full)
        canter.train(Counter, out="run", steps=96, checkpoint_every=32, **TINY)
    assert [path.name for path in Path("run/checkpoints").iterdir()] == [
        "step-000000000032.safetensors"
    ]
    assert canter.resume("run").steps == 96


def test_policies_never_reach_the_disk_without_a_checkpoint_and_are_not_trained_over():
    def check(row):
        assert Path("run/policies").exists() and Path("run/checkpoints").exists()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        canter.train(Counter, steps=96, eval_every=32, out="run", callback=check, **TINY)
    shutil.rmtree("run/checkpoints")
    with pytest.raises(CanterError, match="policies but no checkpoints"):
        canter.resume("run")


def test_a_policy_that_is_held_open_stops_only_the_final_score(monkeypatch, capsys):
    def replace(source, target):
        if Path(target).name == "best.safetensors" and Path(target).exists():
            raise PermissionError(13, "Access is denied")
        source.replace(target)

    with monkeypatch.context() as patched, pytest.raises(CanterError, match="Close any") as failure:
        patched.setattr("canter.system.files.move", replace)
        canter.train(Counter, steps=96, eval_every=32, out="run", **TINY)
    assert capsys.readouterr().err.count("out of date for now") == 1
    assert "Step 96 is saved" in failure.value.__notes__[0]
    assert canter.resume("run").steps == 96


@pytest.mark.slow
def test_two_writers_cannot_share_a_run():
    canter.train(Counter, steps=32, out="run", **TINY)
    with locking.locked(Path("run")):
        other = subprocess.run(
            [sys.executable, "-m", "canter", "resume", "run"], capture_output=True
        )
        with pytest.raises(CanterError, match="Another process is writing"):
            canter.train(Counter, steps=32, out="run", force=True, **TINY)
    assert other.returncode == 1 and b"Another process is writing to run" in other.stderr
    assert canter.resume("run").steps == 32
