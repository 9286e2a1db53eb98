"""Child processes that take orders through their standard input, and reply through their output.

Each is a new interpreter on one of Canter's modules, so the user's script is never run again and
needs no main guard. Messages are pickles, and pass only between a parent and its own child.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from canter.errors import describe_exit


def send(channel: Any, *message: Any) -> None:
    pickle.dump(message, channel, pickle.HIGHEST_PROTOCOL)
    channel.flush()


def thread_limits(threads: int) -> dict[str, str]:
    """As environment variables."""
    return dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PJRT_NPROC"), str(threads))


def without_preallocation() -> dict[str, str]:
    """As an environment variable, unless the user has set it. JAX would take three quarters of a
    GPU's memory at once, which other runs, workers and games need too."""
    name = "XLA_PYTHON_CLIENT_PREALLOCATE"
    return {} if os.environ.get(name) else {name: "false"}


def launch(
    module: str, threads: int, *, starts_jax: bool = False, **options: Any
) -> "subprocess.Popen[bytes]":
    """With `starts_jax`, the module starts JAX itself. Otherwise an environment may."""
    # This very Canter, which may be on the parent's path alone.
    path = filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parents[2])])
    own = {"PYTHONPATH": os.pathsep.join(path)} | ({} if starts_jax else without_preallocation())
    # -P keeps the current folder off the path until the parent's own path has arrived.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | thread_limits(threads) | own,
        **options,
    )


def forward_replies(process: Any, sender: Any, replies: queue.SimpleQueue) -> None:
    """Each arrives as (sender, kind, content), and the last has the kind "died"."""

    def listen() -> None:
        with process.stdout, suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                replies.put((sender, *pickle.load(process.stdout)))
        replies.put((sender, "died", None))

    threading.Thread(target=listen, daemon=True).start()


def cause_of_death(process: "subprocess.Popen[bytes]") -> str:
    with suppress(subprocess.TimeoutExpired):
        process.wait(1.0)
    return describe_exit(process.returncode or 0)


def take_channels() -> tuple[BinaryIO, BinaryIO]:
    """In the child. They move aside, so that code which prints or reads cannot corrupt them."""
    orders, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    return orders, replies
