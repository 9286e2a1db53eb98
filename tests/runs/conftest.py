import shutil
from pathlib import Path

import pytest

from canter.runs.folder import RunFolder


@pytest.fixture
def old():
    """A finished run of format 1, in the folder "old"."""
    return RunFolder.open(shutil.copytree(Path(__file__).parent / "fixtures/format-1/ppo", "old"))
