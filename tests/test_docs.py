import importlib.metadata
import inspect
import re
import runpy
import shlex
import shutil
from pathlib import Path
from urllib.parse import unquote

import pytest
from support import run_command, run_python

import canter

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
TUTORIAL = DOCS / "guides/tutorial.md"
PAGES = [
    *sorted(ROOT.glob("*.md")),
    *(
        page
        for folder in ("benchmarks", "docs", "examples", "src", "tests")
        for page in sorted((ROOT / folder).rglob("*.md"))
        if ".peers" not in page.parts  # The benchmarks install other libraries there.
    ),
]
CODE_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
SMALL = {
    "train": ["--steps", "1100", "--eval-episodes", "2", "--final-episodes", "2"],
    "resume": ["--steps", "3000"],
    "eval": ["--episodes", "2"],
}


def blocks_of(page):
    return CODE_BLOCK.findall(page.read_text(encoding="utf-8"))


def follow(page, *, small):
    """Run a page's commands and Python, as its reader would, and return the commands' outcomes."""
    outcomes = []
    for language, code in blocks_of(page):
        if file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code, encoding="utf-8")
        elif language == "python":
            if small:
                code = re.sub(r"\bsteps=[\d_]+", "steps=1100, final_episodes=2", code)
                code = re.sub(r"\bepisodes=\d+", "episodes=2", code)
            exec(code, {})
        for line in code.splitlines() if language == "sh" else ():
            program, *words = shlex.split(line, comments=True)
            if program == "make":
                assert f"\n{words[0]}:" in (ROOT / "Makefile").read_text(encoding="utf-8")
            elif program != "pip":
                assert program == "canter", line
                outcomes.append(run_command(words + (SMALL.get(words[0], []) if small else [])))
                assert outcomes[-1].status == 0, outcomes[-1].err
    return outcomes


def prose_of(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    """The anchors that GitHub gives the page's headings, where repeats are numbered."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    names = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {
        f"{name}-{repeats}" if (repeats := names[:place].count(name)) else name
        for place, name in enumerate(names)
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_every_relative_link_resolves(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", prose_of(page)):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    assert not broken


def test_the_tables_of_settings_are_current():
    script = runpy.run_path(str(DOCS / "update_settings.py"))
    page = script["PAGE"].read_text(encoding="utf-8")
    assert script["updated_page"]() == page, "run python docs/update_settings.py"


def test_every_public_name_exists_and_is_listed():
    page = (DOCS / "reference/python.md").read_text(encoding="utf-8")
    assert all(getattr(canter, name) and f"`{name}" in page for name in canter.__all__)


def test_the_typed_keywords_are_current():
    script = runpy.run_path(str(DOCS / "update_settings.py"))
    written = script["KEYWORDS"].read_text(encoding="utf-8")
    assert script["updated_keywords"]() == written, "run python docs/update_settings.py"
    assert "learning_rate" in inspect.signature(canter.train).parameters


def test_the_tutorial_shows_the_example_s_simulator():
    example = (ROOT / "examples/tutorial/bakery.py").read_text(encoding="utf-8")
    shown = example.partition("\n\n")[2]  # All but the docstring.
    assert ("python", f"# bakery.py\n{shown}") in blocks_of(TUTORIAL)


@pytest.mark.slow
@pytest.mark.parametrize("page", [ROOT / "README.md", TUTORIAL], ids=lambda page: page.name)
def test_the_first_pages_run_at_a_small_size(page):
    assert follow(page, small=True)


@pytest.mark.slow
def test_the_tutorial_runs_and_its_policy_needs_only_the_light_install(tmp_path, capsys):
    for outcome in follow(TUTORIAL, small=False):
        assert "Warning" not in outcome.err, outcome.err
    exported = capsys.readouterr().out.split()[-1]
    run = canter.resume("runs/bakery")
    assert run.mean_return > 150 and run.success_rate > 0.5  # At random, it makes about 95.

    # Without its site-packages, Python has only the packages that the manual lists.
    manual = (DOCS / "guides/installation.md").read_text(encoding="utf-8")
    for package in re.search(r"pip install (.*)\npip install --no-deps", manual)[1].split():
        for file in importlib.metadata.files(package):
            if file.parts[0] != ".." and file.suffix != ".pyc":
                (tmp_path / "light" / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file.locate(), tmp_path / "light" / file)
    shutil.copytree(Path(canter.__file__).parent, tmp_path / "light/canter")
    deployed = next(code for _, code in blocks_of(TUTORIAL) if "canter.load" in code)
    result = run_python("-I", "-S", "-c", f"import sys; sys.path.append('light')\n{deployed}")
    assert result.stdout.split()[:1] == [exported], result.stderr
