"""A built game's process: finding its executable, starting it, reading its log and ending it."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from canter.envs.unity.watchdog import Watchdog
from canter.errors import CanterError, describe_exit

_SUFFIXES = (".app", ".exe", ".x86_64", ".x86")
_LOG_LINES, _LOG_BYTES = 15, 4000


def find_executable(location: str, platform: str = sys.platform) -> Path:
    """Tries what mlagents-learn tries, so a path that works there works here."""
    given = Path(location).expanduser().absolute()
    stem = given.with_suffix("") if given.suffix in _SUFFIXES else given
    if platform == "darwin":
        folder = Path(f"{stem}.app", "Contents", "MacOS")
        candidates = [folder / stem.name, *sorted(folder.glob("*")), given]
    elif platform == "win32":
        inside = (path for path in stem.glob("*.exe") if "UnityCrashHandler" not in path.name)
        candidates = [Path(f"{stem}.exe"), *sorted(inside), given]
    else:
        candidates = [Path(f"{stem}.x86_64"), Path(f"{stem}.x86"), stem]
    found = next((path for path in candidates if os.path.isfile(path)), None)  # noqa: PTH113
    if found is None:
        inside = (path for path in stem.glob("*") if path.suffix in _SUFFIXES)
        hint = "".join(f" Did you mean {path}?" for path in sorted(inside)[:1])
        raise CanterError(
            f"There is no game at {location}: none of "
            f"{', '.join(dict.fromkeys(map(str, candidates)))} is a file. Give the path of a "
            f"build for this system, or none to use the Editor.{hint}"
        )
    if not os.access(found, os.X_OK):
        raise CanterError(
            f"{found} is not executable, as often happens after unzipping a build. Allow it with "
            "chmod +x."
        )
    return found


class GameProcess:
    def __init__(
        self, executable: Path, port: int, graphics: bool, log: Path, env_args: Sequence[str]
    ) -> None:
        words = [] if graphics else ["-nographics", "-batchmode"]
        words += ["--mlagents-port", str(port)]
        log_flags = [index for index, word in enumerate(env_args) if word.lower() == "-logfile"]
        if log_flags:
            self._log = Path("".join(env_args[log_flags[0] + 1 :][:1])).absolute()
        else:
            self._log = log.absolute()
            words += ["-logFile", str(self._log)]
            with suppress(OSError):  # The log of a crash is kept through the restart.
                log.replace(log.with_stem(f"{log.stem}-prev"))
        # What fails before Unity opens its log, such as a missing library, is only printed.
        self._printed = tempfile.TemporaryFile()  # noqa: SIM115
        # A separate process group keeps Ctrl-C from the game, so the trainer can close it cleanly.
        detached: dict[str, Any] = {"start_new_session": True}
        if sys.platform == "win32":
            detached = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
        self._watchdog = Watchdog()
        try:
            self._process = subprocess.Popen(
                [*_command_for(executable), *words, *env_args],
                stdin=subprocess.DEVNULL,
                stdout=self._printed,
                stderr=subprocess.STDOUT,
                **detached,
            )
        except OSError as error:
            self._watchdog.end()
            self._printed.close()
            raise CanterError(
                f"{executable} cannot be started: {error.strerror}. Check that it was built for "
                "this system and processor."
            ) from None
        self._watchdog.watch(self._process.pid)

    def ending(self) -> str | None:
        """How the process ended, in words, or None while it runs."""
        status = self._process.poll()
        return None if status is None else describe_exit(status)

    def end_of_log(self) -> str:
        """The last lines of the game's log and output, worded to end an error message."""
        lines = _last_lines(self._printed)
        with suppress(OSError), self._log.open("rb") as file:
            lines = list(dict.fromkeys([*_last_lines(file), *lines]))
        if not lines:
            return " Its log is empty."
        return " Its log ends:\n" + "\n".join(f"    {line}" for line in lines[-_LOG_LINES:])

    def stop(self, seconds: float) -> None:
        """Wait up to `seconds` for the game to quit, and then kill it."""
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(seconds)
        finally:
            self._watchdog.end()
            self._process.kill()  # Windows may have refused to put it in the job.
            self._process.wait()
            self._printed.close()


def _command_for(executable: Path) -> list[str | Path]:
    """Windows does not read a script's first line, and the stand-in games are Python scripts."""
    if sys.platform == "win32":
        with executable.open("rb") as file:
            if re.match(rb"#!.*python", file.readline(200)):
                return [sys.executable, executable]
    return [executable]


def _last_lines(file: IO[bytes]) -> list[str]:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_BYTES))
    lines = file.read(_LOG_BYTES).decode(errors="replace").splitlines()
    # Drop control characters, so that a log cannot send commands to the terminal.
    return ["".join(filter(str.isprintable, line)) for line in lines if line.strip()]
