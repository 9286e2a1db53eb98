"""What an object in another process looks like, from outside and from inside."""

import time
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

POLL_SECONDS = 0.1  # Waits are short, because Ray's long ones do not always let a signal through.


class Reply(NamedTuple):
    """A call gives any number of events, and then one reply of another kind.

    The value of "done" is what the method returned. "failed" has the text of its error, and
    "lost" says how the process ended. "stopped" and "stalled" have no value.
    """

    kind: Literal["event", "done", "failed", "stopped", "stalled", "lost"]
    value: Any = None


class Remote(Protocol):
    """Runs calls one at a time, and replies in the same order."""

    def call(self, method: str, *arguments: Any, timeout: float | None = None) -> None:
        """Does not wait. `timeout` is the longest time allowed between two heartbeats."""

    def receive(self, seconds: float) -> Reply | None:
        """The next reply, or None if there is none after waiting for up to `seconds`."""

    def stop(self) -> None:
        """Ask the calls made so far to end early. Each still gets its reply."""

    def is_busy(self) -> bool:
        """Whether the last reply to some call has yet to be received."""

    def close(self) -> None:
        """End the process at once."""


class Parent(NamedTuple):
    """The one argument of a remote object's constructor: its way to reach the caller."""

    heartbeat: Callable[[], None] = lambda: None  # Shows that the call has not stalled.
    send: Callable[[Any], bool] = lambda event: False  # Returns whether the call should stop.


def close_all(remotes: Sequence[Remote], seconds: float) -> None:
    """Give their calls up to `seconds` to finish, and then end the processes."""
    deadline = time.monotonic() + seconds
    try:
        for remote in remotes:
            while remote.is_busy() and time.monotonic() < deadline:
                remote.receive(POLL_SECONDS)
    finally:
        for remote in remotes:
            remote.close()
