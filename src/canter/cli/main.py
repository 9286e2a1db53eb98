"""The entry point: runs a command, and turns its result or its failure into output."""

import gc
import io
import json
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from pathlib import Path
from typing import Any, TextIO

from canter.cli.commands import COMMANDS, Answer
from canter.cli.parser import parse
from canter.errors import CanterError, missing_package, users_traceback
from canter.system.text import plain_lines

# Python's default would walk all that JAX has imported so far, many times over, as it starts.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000


def main(words: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe on Windows takes only the system's code page. stderr escapes the rest already.
        sys.stdout.reconfigure(errors="backslashreplace")
    if words is None:  # Run as a program, so the garbage collector is ours to tune.
        gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
        sys.excepthook = _show_traceback  # For --debug.
    try:
        return _run(sys.argv[1:] if words is None else words)
    finally:
        _flush_or_discard(sys.stdout)
        _flush_or_discard(sys.stderr)


def _run(words: Sequence[str]) -> int:
    try:
        flags = parse(words)
        command, as_json, _ = flags.pop("command"), flags.pop("json", False), flags.pop("debug")
        with _stdout_to_stderr() if as_json else nullcontext(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            answer = _call(command, flags)
        _print_result(json.dumps(answer.data) if as_json else answer.text)
    except KeyboardInterrupt as interruption:
        _print_to_stderr(" ".join(["Stopped.", *getattr(interruption, "__notes__", ())]))
        return 128 + getattr(interruption, "signal_number", signal.SIGINT)
    except Exception as error:
        if "--debug" in words:
            raise
        _print_to_stderr(_explain(error))
        return 1
    if answer.failure:
        _print_to_stderr(_explain(answer.failure))
    return int(answer.failure is not None)


def _call(command: str, flags: dict[str, Any]) -> Answer:
    try:
        return COMMANDS[command](**flags)
    except SystemExit as error:  # Its status may be 0, which would pass for success.
        raise CanterError(
            f"Your code called sys.exit({error.code!r}) before `canter {command}` had finished. "
            'Remove the call, or put it under `if __name__ == "__main__":`.\n'
            + users_traceback(error).rstrip()
        ) from error


def _print_result(text: str) -> None:
    try:
        print(plain_lines(text), flush=True)
    except OSError as error:
        raise CanterError(
            f"The command finished, but its result cannot be printed: {error.strerror}. Check the "
            "file or program that its output goes to."
        ) from None


def _print_to_stderr(text: str) -> None:
    # The terminal may have closed, and the exit status must still be right.
    with suppress(OSError):
        print(plain_lines(text), file=sys.stderr)


def _flush_or_discard(stream: TextIO | None) -> None:
    """Discard output that cannot be flushed, or Python would retry at exit and return 120."""
    if stream is None:
        return
    try:
        stream.flush()
    except OSError:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def _explain(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        error = missing_package(error) or error
    if isinstance(error, CanterError):
        return "\n".join([f"Error: {error}", *getattr(error, "__notes__", ())])
    if _is_about_a_path(error):
        return f"Error: A path cannot be used. {str(error).rstrip('.')}. Check the paths you gave."
    return users_traceback(error) + "Add --debug to see Canter's own part of the traceback."


def _is_about_a_path(error: Exception) -> bool:
    """Whether pathlib refused a path that Canter gave it, such as ~nobody or one too long."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    packages = [str(frame.f_globals.get("__name__")).partition(".")[0] for frame in frames]
    is_ours = set(packages) <= {"canter", "pathlib", "contextlib"}
    return is_ours and packages[-1:] == ["pathlib"] and isinstance(error, OSError | RuntimeError)


def _show_traceback(_: Any, error: BaseException, __: Any) -> None:
    _print_to_stderr("".join(traceback.format_exception(error)).rstrip())


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _print_to_stderr(f"Warning: {message}")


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
        _flush_or_discard(sys.stdout)
        if os.name == "posix":
            import ctypes

            ctypes.CDLL(None).fflush(None)  # C's own buffer would otherwise be written at exit.
        os.dup2(saved, 1)
        os.close(saved)
