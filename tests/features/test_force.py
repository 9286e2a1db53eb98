import shutil
from pathlib import Path

import pytest
from support import TINY, Counter, same_weights

import canter
from canter import CanterError

pytestmark = pytest.mark.usefixtures("no_plots")


def test_force_replaces_only_a_run():
    def train(out, **settings):
        return canter.train(Counter, steps=32, out=out, **TINY, **settings)

    train("run")
    shutil.copytree("run", "copy")
    for settings, message in (({}, "--force"), ({"force": True, "batch_size": 99}, "batch_size")):
        with pytest.raises(CanterError, match=message):
            train("run", seed=1, **settings)
    assert same_weights("run", "copy")
    with pytest.raises(CanterError, match="still needed"):
        train("run", force=True, init_from="run")
    with pytest.raises(TypeError):
        canter.train(type("Broken", (Counter,), {"step": None}), out="run", force=True, **TINY)
    assert same_weights("run", "copy") and not Path("run/.replaced").exists()
    train("run", seed=1, force=True)
    assert not Path("run/.replaced").exists()
    assert not same_weights("run", "copy")

    Path("mine").mkdir()
    Path("mine/run.json").write_text('{"format_version": 1}')
    with pytest.raises(CanterError, match="not even --force"):
        train("mine", force=True)
    shutil.move("copy", "run/inner")
    Path("run/notes.md").write_text("A week of notes.")
    Path("run/policy.onnx").write_text("Of the old run.")
    train("run", seed=2, force=True)
    assert Path("run/notes.md").exists() and not Path("run/policy.onnx").exists()
    assert not same_weights("run", "run/inner")


def test_a_replacement_that_is_stopped_keeps_both_runs():
    def interrupt(row):
        raise KeyboardInterrupt

    canter.train(Counter, steps=32, out="run", **TINY)
    shutil.copytree("run", "copy")
    with pytest.raises(KeyboardInterrupt) as stop:
        canter.train(Counter, steps=96, out="run", seed=1, force=True, callback=interrupt, **TINY)
    assert str(Path("run/replaced/1")) in " ".join(stop.value.__notes__)
    assert canter.resume("run").steps == 96
    canter.train(Counter, steps=32, out="run", seed=2, force=True, **TINY)
    assert same_weights("run/replaced/1", "copy") and not Path("run/replaced/2").exists()
