"""A process that kills a game once the trainer has gone, even by SIGKILL.

It reads the game's process id from its standard input, which closes when the trainer ends. It runs
as a script, and imports nothing of Canter's.
"""

import os
import signal
import sys
from contextlib import suppress


def kill(process_id: int) -> None:
    """The game leads a process group, so this reaches what a wrapper script has started too."""
    with suppress(OSError):
        if sys.platform == "win32":
            os.kill(process_id, signal.SIGTERM)
        else:
            os.killpg(process_id, signal.SIGKILL)


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    for word in sys.stdin.read().split():
        kill(int(word))
