"""Ends a game, and whatever it has started, when told to or when the trainer dies, even by SIGKILL.

This file also runs as a script, so it imports nothing of Canter's.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress

if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    _EXTENDED_LIMITS, _KILL_ON_CLOSE = 9, 0x2000
    _RIGHTS_TO_JOIN = 0x0101  # PROCESS_SET_QUOTA and PROCESS_TERMINATE.
    _kernel = ctypes.WinDLL("kernel32")
    _kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = wintypes.HANDLE

    class _Limits(ctypes.Structure):
        """JOBOBJECT_EXTENDED_LIMIT_INFORMATION on 64 bits, of which only the flags are used."""

        _fields_ = (
            ("before", ctypes.c_byte * 16),
            ("flags", wintypes.DWORD),
            ("after", ctypes.c_byte * 124),
        )

    class Watchdog:
        """A job object. Windows ends its processes when the trainer's handle to it closes."""

        def __init__(self) -> None:
            self._job = wintypes.HANDLE(_kernel.CreateJobObjectW(None, None))
            limits = _Limits(flags=_KILL_ON_CLOSE)
            _kernel.SetInformationJobObject(
                self._job, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)
            )

        def watch(self, process_id: int) -> None:
            process = wintypes.HANDLE(_kernel.OpenProcess(_RIGHTS_TO_JOIN, False, process_id))
            _kernel.AssignProcessToJobObject(self._job, process)
            _kernel.CloseHandle(process)

        def end(self) -> None:
            _kernel.CloseHandle(self._job)
            self._job = wintypes.HANDLE()  # Windows may give the old number to something else.

else:

    class Watchdog:
        """A process that kills the game once its standard input closes, as the trainer ends."""

        def __init__(self) -> None:
            self._game: int | None = None
            self._watcher = subprocess.Popen(
                [sys.executable, "-I", "-S", __file__],
                stdin=subprocess.PIPE,
                bufsize=0,
                start_new_session=True,
            )

        def watch(self, process_id: int) -> None:
            assert self._watcher.stdin
            self._game = process_id
            self._watcher.stdin.write(b"%d\n" % process_id)

        def end(self) -> None:
            if self._game is not None:
                _kill(self._game)
            self._watcher.kill()
            self._watcher.communicate()

    def _kill(process_id: int) -> None:
        """The game leads a process group, so this reaches what a wrapper script has started too."""
        with suppress(OSError):
            os.killpg(process_id, signal.SIGKILL)

    if __name__ == "__main__":
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        for word in sys.stdin.read().split():
            _kill(int(word))
