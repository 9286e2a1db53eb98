"""Which files count as a user's own code."""

from pathlib import Path

import pytest

from canter.runs.code_files import version_of


@pytest.mark.parametrize(
    ("folder", "is_own"),
    [("parts", True), (".peers/tool", False), ("venv/lib/python3.11/site-packages/tool", False)],
)
def test_a_package_s_version_leaves_out_what_is_installed_inside_it(folder, is_own):
    Path("plant", folder).mkdir(parents=True)
    Path("plant", "__init__.py").write_text("import plant")
    before = version_of(Path("plant"))
    Path("plant", folder, "more.py").write_text("SIZE = 1")
    assert before and (version_of(Path("plant")) != before) == is_own
