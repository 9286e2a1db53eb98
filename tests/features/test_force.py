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
    with pytest.raises(CanterError, match=r"would delete run.inner"):
        train("run", force=True)
