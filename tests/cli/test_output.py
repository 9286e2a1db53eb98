"""Whatever becomes of the output, the work goes on and the exit status tells the truth."""

import errno
import io
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from canter import CanterError
from canter.cli.commands import COMMANDS, Answer
from canter.cli.main import main
from canter.system.console import Console

# A command that warns and prints, and then ends as its first argument says.
ENDS = """
import sys, warnings
from canter.cli.commands import COMMANDS, Answer
from canter.cli.main import main

def report(folders, **others):
    warnings.warn("careful")
    print("stuck in a buffer", end="")
    if folders == ["hang-up"]:
        error = KeyboardInterrupt()
        error.signal_number = 1
        raise error
    return Answer({}, "done")

COMMANDS["report"] = report
sys.exit(main(["report", *sys.argv[1:]]))
"""


class Terminal(io.StringIO):
    is_gone = False

    def isatty(self):
        return True

    def write(self, text):
        if self.is_gone:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return super().write(text)


def test_a_narrow_code_page_loses_no_output(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(piped := io.BytesIO(), "cp1252"))
    with pytest.raises(SystemExit) as ended:
        main(["train", "--help-all"])
    assert ended.value.code == 0 and b"--gae-lambda" in piped.getvalue()
    monkeypatch.setitem(COMMANDS, "report", lambda **_: Answer({}, "± in 走 and \udcff"))
    assert main(["report", "runs"]) == 0
    assert piped.getvalue().rstrip().endswith(b"\xb1 in \\u8d70 and \\udcff")


@pytest.mark.parametrize(("words", "status"), [("hang-up", 129), ("hang-up --json", 129), ("x", 1)])
def test_the_status_is_right_when_nobody_reads_the_output(words, status):
    reading, writing = os.pipe()
    os.close(reading)
    command, buffered = [sys.executable, "-c", ENDS, *words.split()], {"PYTHONUNBUFFERED": ""}
    ended = subprocess.run(command, stdout=writing, stderr=writing, env=os.environ | buffered)
    os.close(writing)
    assert ended.returncode == status


@pytest.mark.parametrize("frames_before", [0, 1])
def test_a_display_outlives_its_terminal(frames_before, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    display, status = Console(), SimpleNamespace(progress=0.5)
    for _ in range(frames_before):
        display.show(status)
    terminal.is_gone = True
    for _ in range(2):
        display.show(status, final=True)
        display.say("Saving.")
        display.warn("Careful.")
    display.close()
    assert sys.stderr is terminal


@pytest.mark.parametrize("code", [0, None, 256, "bye"])
def test_the_users_exit_is_a_failure(code, monkeypatch, capsys):
    monkeypatch.setitem(COMMANDS, "report", lambda **_: sys.exit(code))
    assert main(["report", "runs"]) == 1
    shown = capsys.readouterr().err
    assert f"called sys.exit({code!r})" in shown and "test_output.py" in shown
    with pytest.raises(CanterError):
        main(["report", "runs", "--debug"])
