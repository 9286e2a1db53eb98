"""The entry point: runs a command, and turns its result or its failure into output."""

import json
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import Any

from canter.cli.commands import COMMANDS
from canter.cli.parser import parse
from canter.errors import CanterError, users_traceback


def main(words: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if words is None else words
    try:
        flags = parse(words)
        command, as_json, _ = flags.pop("command"), flags.pop("json", False), flags.pop("debug")
        with _stdout_to_stderr() if as_json else nullcontext(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            answer = COMMANDS[command](**flags)
    except KeyboardInterrupt as interruption:
        print("Stopped.", *getattr(interruption, "__notes__", ()), file=sys.stderr)
        return 128 + getattr(interruption, "signal_number", signal.SIGINT)
    except Exception as error:
        if "--debug" in words:
            raise
        print(_explain(error), file=sys.stderr)
        return 1
    print(json.dumps(answer.data) if as_json else answer.text)
    if answer.failure:
        print(_explain(answer.failure), file=sys.stderr)
    return int(answer.failure is not None)


def _explain(error: Exception) -> str:
    if isinstance(error, CanterError):
        return "\n".join([f"Error: {error}", *getattr(error, "__notes__", ())])
    return users_traceback(error) + "Add --debug to see Canter's own part of the traceback."


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"Warning: {message}", file=sys.stderr)


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keep what an environment prints, from Python or from C, out of the JSON."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        if os.name == "posix":
            import ctypes

            ctypes.CDLL(None).fflush(None)  # C's own buffer would otherwise be written at exit.
        os.dup2(saved, 1)
        os.close(saved)
