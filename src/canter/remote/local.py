"""An object in a child process, which reads calls from stdin and writes replies to stdout.

The child is a new interpreter, so the user's script is never run again and needs no main guard.
Messages are pickles, and pass only between a parent and its own child.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

from canter.errors import describe_exit
from canter.remote.protocol import POLL_SECONDS, Reply

SECONDS_BETWEEN_HEARTBEATS = 0.1
SECONDS_TO_SAVE = 30.0


def write_message(pipe: Any, message: Any) -> None:
    with suppress(OSError):  # The other process has ended, which the listening thread notices.
        pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
        pipe.flush()


def thread_limits(threads: int) -> dict[str, str]:
    """As environment variables."""
    return dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PJRT_NPROC"), str(threads))


def without_preallocation() -> dict[str, str]:
    """As an environment variable, unless the user has set it. JAX would take three quarters of a
    GPU's memory at once, which other runs, workers and games need too."""
    name = "XLA_PYTHON_CLIENT_PREALLOCATE"
    return {} if os.environ.get(name) else {name: "false"}


def launch(threads: int, trains: bool = False) -> Any:
    # This very Canter, which may be on the parent's path alone.
    path = filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parents[2])])
    own = {"PYTHONPATH": os.pathsep.join(path)} | ({} if trains else without_preallocation())
    # -P keeps the current folder off the path until the parent's own path has arrived.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "canter.remote.child"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | thread_limits(threads) | own,
        start_new_session=trains,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0) if trains else 0,
    )


class LocalRemote:
    def __init__(self, hosted: type, threads: int, trains: bool = False) -> None:
        """A child that `trains` starts JAX itself, and gets time to save if its parent dies. It
        has a session of its own, so that Ctrl-C reaches it once, by way of `stop`."""
        self._process = launch(threads, trains)
        self._replies: queue.SimpleQueue[Reply | None] = queue.SimpleQueue()  # None: a heartbeat.
        self._timeouts: deque[float | None] = deque()  # Of the unanswered calls.
        self._restart_clock()
        if sys.platform == "linux" and not trains:
            import fcntl

            with suppress(OSError):  # Wider pipes move images and weights in fewer turns.
                for pipe in (self._process.stdout, self._process.stdin):
                    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 2**20)
        threading.Thread(target=self._listen, daemon=True).start()
        write_message(self._process.stdin, sys.path)
        write_message(self._process.stdin, (hosted, trains))

    def call(self, method: str, *arguments: Any, timeout: float | None = None) -> None:
        self._timeouts.append(timeout)
        write_message(self._process.stdin, (method, arguments))
        self._restart_clock()

    def receive(self, seconds: float) -> Reply | None:
        try:
            while (reply := self._replies.get(timeout=seconds)) is None:
                self._restart_clock()
                seconds = 0
        except queue.Empty:
            return Reply("stalled") if self._has_stalled() else None
        if reply.kind == "lost":
            self._replies.put(reply)  # It answers every later call too.
        if reply.kind != "event" and self._timeouts:
            self._timeouts.popleft()
        return reply

    def stop(self) -> None:
        write_message(self._process.stdin, "stop")

    def is_busy(self) -> bool:
        return bool(self._timeouts)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        with suppress(OSError):
            self._process.stdin.close()

    def _listen(self) -> None:
        with self._process.stdout as pipe, suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                self._replies.put(pickle.load(pipe))
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1.0)
        self._replies.put(Reply("lost", describe_exit(self._process.returncode or 0)))

    def _restart_clock(self) -> None:
        self._quiet_seconds, self._polled_at = 0.0, time.monotonic()

    def _has_stalled(self) -> bool:
        # A longer gap was this process's own: a laptop's sleep or a Ctrl-Z is no stall.
        self._quiet_seconds += min(time.monotonic() - self._polled_at, 2 * POLL_SECONDS)
        self._polled_at = time.monotonic()
        if not self._timeouts or not self._timeouts[0]:
            return False
        return self._quiet_seconds > self._timeouts[0] + SECONDS_BETWEEN_HEARTBEATS
