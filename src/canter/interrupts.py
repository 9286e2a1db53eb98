"""The signals that stop a run, and the short stretches of work that they must not cut in two."""

import signal
import threading

# SIGHUP is a terminal that closes. SIGBREAK is Ctrl-Break on Windows.
STOP_SIGNALS = tuple(
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
    if hasattr(signal, name)
)


class Stalled(BaseException):
    """Raised inside an environment that hangs. It is no Exception, so that the environment's own
    handlers let it through."""


class _Uninterrupted(threading.local):
    """A context manager. Swapping the signal handlers would do too, at many times the cost."""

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
        """For a signal handler. Outside a stretch, that is at once."""
        if not self._is_inside:
            raise error
        self._waiting = error


uninterrupted = _Uninterrupted()
