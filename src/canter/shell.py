"""Commands that Canter prints for its user to run."""

import os
import shlex
from pathlib import Path


def command_line(*words: str | Path) -> str:
    """`canter` and these words, quoted for the shell."""
    return shlex.join(["canter", *map(_as_word, words)])


def _as_word(word: str | Path) -> str:
    looks_like_a_flag = isinstance(word, Path) and str(word).startswith("-")
    return f".{os.sep}{word}" if looks_like_a_flag else str(word)
