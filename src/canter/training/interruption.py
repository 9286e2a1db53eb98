"""Lets Ctrl-C and SIGTERM stop a run at a point where it can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Interrupted(KeyboardInterrupt):
    """Raised once a stopped run has been saved. The message says where."""

    def __init__(self, message: str, number: int) -> None:
        super().__init__(message)
        self.signal_number = number


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yield a list that gets the number of the first signal. A second one interrupts at once."""
    received: list[int] = []

    def handle(number: int, frame: Any) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)

    # Only the main thread can have handlers. A signal that the parent has us ignore stays ignored.
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    before = {
        number: signal.signal(number, handle)
        for number in numbers
        if signal.getsignal(number) not in (signal.SIG_IGN, None)
    }
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
