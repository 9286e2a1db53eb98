import io
import sys
from types import SimpleNamespace

from canter.system.console import Console


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_the_bar_is_drawn_in_a_process_that_has_no_stdout(monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    (console := Console()).show(SimpleNamespace(progress=0.5))
    console.close()
    assert "50%" in terminal.getvalue()


def test_without_stderr_nothing_is_said_on_stdout(monkeypatch):
    monkeypatch.setattr(sys, "stdout", results := io.StringIO())
    monkeypatch.setattr(sys, "stderr", None)
    Console().warn("This would spoil the output of --json.")
    assert not results.getvalue()
