"""The signals that stop a run, and a way to defer them during short, critical work."""

import signal
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

# SIGHUP is a terminal that closes. SIGBREAK is Ctrl-Break on Windows.
STOP_SIGNALS = tuple(
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
    if hasattr(signal, name)
)


class Interrupted(KeyboardInterrupt):
    def __init__(self, message: str, number: int) -> None:
        super().__init__(message)
        self.signal_number = number


@contextmanager
def handling(handlers: Mapping[signal.Signals, Any]) -> Iterator[Collection[signal.Signals]]:
    """Install `handlers` for this block, and yield the signals that got one. Only the main thread
    can install any, and a signal that the parent process set to be ignored stays ignored."""
    is_main = threading.current_thread() is threading.main_thread()
    before = {
        number: signal.signal(number, handler)
        for number, handler in handlers.items()
        if is_main and signal.getsignal(number) not in (signal.SIG_IGN, None)
    }
    try:
        yield before
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class Stalled(BaseException):
    """Raised inside a hung environment. As a BaseException, it gets past `except Exception`."""


class _Uninterrupted(threading.local):
    """Defers a signal's error to the end of a `with` block. Swapping handlers is far slower."""

    _is_inside = False
    _waiting: BaseException | None = None

    def __enter__(self) -> None:
        self._is_inside = True

    def __exit__(self, *_: object) -> None:
        self._is_inside = False
        if (error := self._waiting) is not None:
            self._waiting = None
            raise error

    def raise_when_over(self, error: BaseException) -> None:
        """Raise `error` at the end of the `with` block, or now if outside one."""
        if not self._is_inside:
            raise error
        self._waiting = error


uninterrupted = _Uninterrupted()
