"""A printed command gives Canter the same words again when it is pasted."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from canter.system.shell import command_line

FOR_EVERY_SHELL = ["runs\\s", "my run", "a&b", "a2c,seed=0", "50%", "it's", "(a^b)!", "@a;#b", "é"]
FOR_ONE_SHELL = ["%PATH%", "a %PATH:a=b% & b", "$HOME", "a`n", 'say "a & b"', "“it’s”", "$a b\\"]


def on_windows(*words):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        return command_line(*words)


def words_given_by(run, line, python):
    Path("echo.py").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    return json.loads(run(line.replace("canter", f"{python} echo.py", 1)).stdout)


@pytest.mark.parametrize(
    ("word", "quoted"),
    [
        ("C:\\runs\\car-1", "C:\\runs\\car-1"),
        ("runs\\my car", '"runs\\my car"'),
        ("a2c,seed=0", '"a2c,seed=0"'),
        ("R&D's 50%", '"R&D\'s 50%"'),
    ],
)
def test_one_line_serves_both_of_windows_shells(word, quoted):
    assert on_windows("resume", word) == f"canter resume {quoted}"


def test_each_shell_gets_its_own_line_where_they_disagree():
    assert on_windows("resume", "it's $5 & %TEMP%").splitlines() == [
        "",
        '  In cmd.exe:    canter resume ^"it\'s $5 ^& %^TEMP%^"',
        "  In PowerShell: canter resume 'it''s $5 & %TEMP%'",
    ]


def test_a_path_is_not_taken_for_a_flag():
    assert command_line("resume", Path("-a"), "--json").replace("'", "") == (
        f"canter resume .{os.sep}-a --json"
    )


@pytest.mark.parametrize("words", [FOR_EVERY_SHELL, FOR_EVERY_SHELL + FOR_ONE_SHELL])
def test_the_systems_shell_gives_the_words_back(words):
    def run(line):
        return subprocess.run(line, shell=True, capture_output=True)

    line = command_line(*words).split("In cmd.exe:")[-1].splitlines()[0]
    assert words_given_by(run, line, Path(sys.executable).name) == words


@pytest.mark.skipif(not shutil.which("pwsh"), reason="PowerShell 7 is not installed.")
@pytest.mark.parametrize("words", [FOR_EVERY_SHELL, FOR_EVERY_SHELL + FOR_ONE_SHELL])
def test_powershell_gives_the_words_back(words):
    def run(line):
        Path("line.ps1").write_text(line, encoding="utf-8")
        return subprocess.run(["pwsh", "-NoProfile", "-File", "line.ps1"], capture_output=True)

    line = on_windows(*words).split("In PowerShell:")[-1]
    assert words_given_by(run, line, Path(sys.executable).name) == words
