import runpy
from pathlib import Path

import canter

DOCS = Path(__file__).parents[1] / "docs"


def test_the_tables_of_settings_are_current():
    script = runpy.run_path(str(DOCS / "update_settings.py"))
    page = script["PAGE"].read_text(encoding="utf-8")
    assert script["updated_page"]() == page, "run python docs/update_settings.py"


def test_every_public_name_exists_and_is_listed():
    page = (DOCS / "python.md").read_text(encoding="utf-8")
    assert all(getattr(canter, name) and f"`{name}" in page for name in canter.__all__)
