"""A user's text never acts on a terminal, a picture or a page."""

import io
import subprocess
import sys
import warnings
from contextlib import closing
from pathlib import Path
from xml.dom import minidom

import pytest

import canter
from canter.cli import commands
from canter.cli.main import main
from canter.runs.folder import RunFolder
from canter.runs.logs import RunLog
from canter.system.console import Console
from canter.system.shell import command_line
from canter.system.text import plain_lines

NAME = "_$\\frac$\x1b]0;x\x07\x9b\u202e"
SHOWN = r"_$\frac$\x1b]0;x\x07\x9b\u202e"


def test_ordinary_text_and_layout_stay():
    assert plain_lines("né 日本\tمی\u200cروم\r\nb\rc\udcff") == "né 日本\tمی\u200cروم\nb\\rc\\udcff"


@pytest.mark.parametrize("error", [None, canter.CanterError, ValueError])
def test_results_warnings_and_errors(error, monkeypatch, capsys):
    def report(**flags):
        warnings.warn(NAME, stacklevel=1)
        if error:
            raise error(NAME)
        return commands.Answer({}, NAME)

    monkeypatch.setitem(commands.COMMANDS, "report", report)
    main(["report", "."])
    assert "".join(capsys.readouterr()).count(SHOWN) == 2


@pytest.mark.parametrize("is_terminal", [False, True])
def test_the_console_and_its_bar(is_terminal, monkeypatch):
    class Screen(io.StringIO):
        def isatty(self):
            return is_terminal

    class Status(str):
        progress = 0.5

    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setattr(sys, "stderr", screen := Screen())
    with closing(Console()) as console:
        console.show(Status(f"bar {NAME}\n"))
        console.warn(NAME)
    assert f"bar {SHOWN}\\n" in screen.getvalue() and f"Warning: {SHOWN}" in screen.getvalue()


@pytest.mark.slow
def test_a_plot_and_a_page():
    config, names = {"env": NAME, "algo": "ppo"}, [NAME, "other"]
    folder = RunFolder.create(Path("run"), config, policies={name: [] for name in names})
    with closing(RunLog(folder, ["mean_return"])) as log:
        log.write_metrics(1, NAME, {"mean_return": 1.0})
    axes = canter.plot("run", "plot.svg").axes[0]
    minidom.parse("plot.svg")
    assert axes.get_title("left") == f"PPO on {SHOWN}"
    assert [text.get_text() for text in axes.get_legend().get_texts()[:2]] == [SHOWN, "other"]
    assert main(["report", "run"]) == 0
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert SHOWN in page and not set(page) & set("\x1b\x07\x9b\u202e")


@pytest.mark.posix
@pytest.mark.parametrize("path", ["~nobody-at-all/run", "x" * 300], ids=["home", "long"])
def test_a_path_that_the_system_refuses_gives_no_traceback(path, capsys):
    assert main(["plot", path]) == 1 and capsys.readouterr().err.startswith("Error: ")


@pytest.mark.posix
def test_a_printed_command_still_names_its_folder():
    line = command_line(word := f"it's é {NAME}1\n")
    assert line.isprintable()
    echoed = subprocess.check_output(["bash", "-c", f'canter() {{ printf %s "$1"; }}; {line}'])
    assert echoed.decode() == word
