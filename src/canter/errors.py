"""The error that Canter raises on purpose, and the pieces that its messages share."""

import difflib
import os
import traceback
from collections.abc import Iterable
from pathlib import Path

# The extras whose packages a user's own environment may import.
_EXTRAS = {
    "ale_py": "atari",
    "Box2D": "box2d",
    "envpool": "envpool",
    "gymnax": "gymnax",
    "jumanji": "jumanji",
    "mujoco": "mujoco",
    "open_spiel": "open-spiel",
    "pettingzoo": "pettingzoo",
    "pgx": "pgx",
    "pyspiel": "open-spiel",
}
_LEFT_OUT_OF_THE_LIGHT_INSTALL = (
    *("cloudpickle", "filelock", "google_crc32c", "gymnasium"),
    *("jax", "matplotlib", "optax", "rich"),
)


class CanterError(Exception):
    """Something that the user can put right. The message names the cause and the way out."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" for the nearest known word, or nothing if none is near."""
    by_lowercase = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lowercase, n=1)
    return f" Did you mean {by_lowercase[nearest[0]]}?" if nearest else ""


def users_traceback(error: BaseException) -> str:
    """The traceback without Canter's own frames."""
    report = traceback.TracebackException.from_exception(error)
    internal = (str(Path(__file__).parent) + os.sep, "<frozen ")
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(internal)]
    return "".join(report.format())


def explain(error: BaseException) -> str:
    """Return a CanterError's message or another error's traceback, to send between processes."""
    return str(error) if isinstance(error, CanterError) else users_traceback(error).rstrip()


def missing_extra(purpose: str, extra: str) -> CanterError:
    """The error for a feature whose optional packages are not installed."""
    return CanterError(
        f"{purpose} needs Canter's '{extra}' extra. "
        f'In a checkout of Canter, run: pip install ".[{extra}]"'
    )


def missing_package(error: ModuleNotFoundError) -> CanterError | None:
    """The error for a package that Canter's own install would bring, or None for any other."""
    package = str(error.name).partition(".")[0]
    if package in _EXTRAS:
        return missing_extra(f"Importing {package}", _EXTRAS[package])
    if package in _LEFT_OUT_OF_THE_LIGHT_INSTALL:
        return CanterError(
            f"This needs {package}, which the light install leaves out: it can only load a policy "
            "and act. For the rest, in a checkout of Canter, run: pip install ."
        )
    return None


def describe_exit(status: int) -> str:
    """Say how a child process ended: -9 gives "was killed by signal 9"."""
    if status >= 0xC0000000:  # Windows' crash codes, which are documented in hexadecimal.
        return f"crashed with the code 0x{status:X}"
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"


def cause_of(error: Exception) -> str:
    """A sentence about an error that is passed over, for the warning that says so."""
    return str(error) if isinstance(error, CanterError) else f"{error!r}."
