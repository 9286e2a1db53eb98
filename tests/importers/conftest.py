import shutil
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def with_benchmarks(monkeypatch, no_plots):
    """The fixtures' environments, and the code that replays them, are shared with a benchmark."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2])


@pytest.fixture
def copy_of():
    def copy(fixture, name="saved"):
        return Path(shutil.copytree(Path(__file__).with_name("fixtures") / fixture, name))

    return copy
