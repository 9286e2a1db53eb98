"""Commands that Canter prints for its user to run."""

import os
import re
import shlex
import sys
from pathlib import Path

from canter.system.text import plain_line

_PLAIN_ON_WINDOWS = re.compile(r"[\w./\\:+-]+")
# Even inside double quotes, cmd.exe expands %NAME%, and PowerShell acts on the rest.
_ACTIVE_IN_QUOTES = re.compile(r'%.*%|[$`"“”„]')


def command_line(*words: str | Path) -> str:
    """Return `canter WORDS`, quoted for the shell. It may span lines, so end a message with it."""
    command = ["canter", *map(_as_word, words)]
    return _for_windows(command) if sys.platform == "win32" else " ".join(map(_for_posix, command))


def _for_posix(word: str) -> str:
    """A control character is never printed as it is, so $'...' spells out its bytes."""
    if plain_line(word) == word:
        return shlex.quote(word)
    spelled = re.sub(rb"[^\w ./=,-]", lambda byte: b"\\%03o" % ord(byte[0]), os.fsencode(word))
    return f"$'{spelled.decode()}'"


def _as_word(word: str | Path) -> str:
    looks_like_a_flag = isinstance(word, Path) and str(word).startswith("-")
    return f".{os.sep}{word}" if looks_like_a_flag else str(word)


def _for_windows(words: list[str]) -> str:
    """Quote for both cmd.exe and PowerShell, on a line each if no spelling suits both."""
    for_cmd = " ".join(map(_in_double_quotes, words))
    if not any(map(_ACTIVE_IN_QUOTES.search, words)):
        return for_cmd
    # A caret escapes the next character. After a percent sign, it stops %NAME% from expanding.
    for_cmd = re.sub(r'[()^"<>&|]|(?<=%).', r"^\g<0>", for_cmd)
    for_powershell = " ".join(map(_in_single_quotes, words))
    return f"\n  In cmd.exe:    {for_cmd}\n  In PowerShell: {for_powershell}"


def _in_double_quotes(word: str) -> str:
    if _PLAIN_ON_WINDOWS.fullmatch(word):
        return word
    # A program takes backslashes for escapes only where they come before a quote.
    escaped = re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', r"\"")
    return f'"{escaped}"'


def _in_single_quotes(word: str) -> str:
    if _PLAIN_ON_WINDOWS.fullmatch(word):
        return word
    return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", word) + "'"
