import shutil
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def users_file(in_scratch_folder):
    shutil.copy(Path(__file__).with_name("games.py"), "games.py")
