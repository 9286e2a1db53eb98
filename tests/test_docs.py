import importlib.metadata
import inspect
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from support import run_command, run_python

import canter

DOCS = Path(__file__).parents[1] / "docs"


def test_the_tables_of_settings_are_current():
    script = runpy.run_path(str(DOCS / "update_settings.py"))
    page = script["PAGE"].read_text(encoding="utf-8")
    assert script["updated_page"]() == page, "run python docs/update_settings.py"


def test_every_public_name_exists_and_is_listed():
    page = (DOCS / "python.md").read_text(encoding="utf-8")
    assert all(getattr(canter, name) and f"`{name}" in page for name in canter.__all__)


def test_the_typed_keywords_are_current():
    script = runpy.run_path(str(DOCS / "update_settings.py"))
    written = script["KEYWORDS"].read_text(encoding="utf-8")
    assert script["updated_keywords"]() == written, "run python docs/update_settings.py"
    assert "learning_rate" in inspect.signature(canter.train).parameters


@pytest.mark.slow
def test_the_tutorial_runs_and_its_policy_needs_only_the_light_install(tmp_path, capsys):
    shutil.copy(DOCS.parent / "examples/tutorial/bakery.py", tmp_path)
    page = (DOCS / "tutorial.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)
    for language, code in blocks:
        if language == "python":
            exec(code, {})
        for line in code.splitlines() if language == "sh" else ():
            outcome = run_command(shlex.split(line)[1:])
            assert outcome.status == 0 and "Warning" not in outcome.err, outcome.err
    exported = capsys.readouterr().out.split()[-1]
    run = canter.resume("runs/bakery")
    assert run.mean_return > 150 and run.success_rate > 0.5  # At random, it makes about 95.

    # Without its site-packages, Python has only the packages that the manual lists.
    manual = (DOCS / "installation.md").read_text(encoding="utf-8")
    for package in re.search(r"pip install (.*)\npip install --no-deps", manual)[1].split():
        for file in importlib.metadata.files(package):
            if file.parts[0] != ".." and file.suffix != ".pyc":
                (tmp_path / "light" / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file.locate(), tmp_path / "light" / file)
    shutil.copytree(Path(canter.__file__).parent, tmp_path / "light/canter")
    deployed = next(code for language, code in blocks if language == "python")
    result = run_python("-I", "-S", "-c", f"import sys; sys.path.append('light')\n{deployed}")
    assert result.stdout.split()[:1] == [exported], result.stderr
