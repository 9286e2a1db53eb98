"""Decides where a run may be interrupted: by a signal such as Ctrl-C, or for a stalled environment.

While an environment is being stepped the learner's state is consistent, so the run stops at once
and can be saved. At any other time a signal waits for the update to finish.
"""

import math
import signal
import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from canter.errors import CanterError
from canter.system.console import Warn
from canter.system.signals import STOP_SIGNALS, Interrupted, Stalled, handling, uninterrupted

_POLL_SECONDS = 0.1
_SECONDS_TO_CLOSE_AFTER_A_SIGNAL, _SECONDS_TO_CLOSE_AFTER_A_STALL = 15.0, 3.0
# Little else uses SIGURG. On Windows only SIGINT can wake a sleeping thread.
_STALL_SIGNAL = getattr(signal, "SIGURG", signal.SIGINT)


class Guard:
    def __init__(self, timeout: float | None) -> None:
        self.signal_number: int | None = None
        self._harmless_error: BaseException | None = None
        self.timeout = timeout  # It may be lifted while the guard is active.
        self._in_environment = self._timed = self._is_closing = self._has_sent_stall = False
        self._quiet_polls = 0
        self._handled: Collection[signal.Signals] = ()

    def heartbeat(self) -> None:
        """Restart the stall timer. Call it after each step."""
        self._quiet_polls = 0

    @contextmanager
    def environment(self, timed: bool = True) -> Iterator[None]:
        """Let a signal, or if `timed` a stall, interrupt this block. It must change no learner."""
        self.heartbeat()
        try:
            self._in_environment, self._timed = True, timed
            self.stop_if_signalled()
            yield
        except Stalled as place:
            self._harmless_error = CanterError(
                f"The environment stalled: no step finished in {self.timeout:g} s. It was at "
                f"{place}. Fix it, or raise --env-timeout if it is just slow."
            )
            raise self._harmless_error from None
        except BaseException as error:
            self._harmless_error = error
            raise
        finally:
            self._in_environment = self._timed = False

    @contextmanager
    def closing(self, warn: Warn) -> Iterator[None]:
        """Wrap an environment's `close`. The run is saved by now, so a hang only gets a warning."""
        timeout = self.timeout
        if self.signal_number is not None:
            self.timeout = min(timeout or math.inf, _SECONDS_TO_CLOSE_AFTER_A_SIGNAL)
        allowed = self.timeout
        self.heartbeat()
        try:
            self._in_environment = self._timed = self._is_closing = True
            yield
        except Stalled as place:
            warn(f"The environment did not close in {allowed:g} s. It was at {place}.")
        finally:
            self._in_environment = self._timed = self._is_closing = False
            self.timeout = timeout

    @contextmanager
    def harmless(self) -> Iterator[None]:
        """Wrap work that changes no learner, so that the run is still saved if it fails."""
        try:
            yield
        except Exception as error:
            self._harmless_error = error
            raise

    def left_state_whole(self, error: BaseException) -> bool:
        """Whether this error came from a place where the run can still be saved."""
        return error is self._harmless_error

    def stop_if_signalled(self) -> None:
        """Raise Interrupted if a signal has come. Call it only where the run can be saved."""
        if self.signal_number is not None:
            self._harmless_error = Interrupted("Stopped.", self.signal_number)
            raise self._harmless_error

    @contextmanager
    def active(self) -> Iterator[None]:
        done = threading.Event()
        with handling(dict.fromkeys((*STOP_SIGNALS, _STALL_SIGNAL), self._on_signal)) as handled:
            self._handled = handled
            if _STALL_SIGNAL in handled:
                threading.Thread(target=self._watch, args=(done,), daemon=True).start()
            try:
                yield
            finally:
                done.set()

    def take_signals_back(self) -> None:
        """Reinstall the handlers. A simulator may have set others, which would save nothing."""
        for number in self._handled:
            signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, frame: Any) -> None:
        if number == _STALL_SIGNAL and (self._has_sent_stall or number not in STOP_SIGNALS):
            self._has_sent_stall = False
            self._on_stall(frame)
            return
        is_second_ctrl_c = self.signal_number is not None and number == signal.SIGINT
        self.signal_number = number
        if self._in_environment:
            self._in_environment, self._harmless_error = False, Interrupted("Stopped.", number)
            uninterrupted.raise_when_over(self._harmless_error)
        elif is_second_ctrl_c:
            raise Interrupted("Stopped.", number)

    def _on_stall(self, frame: Any) -> None:
        if self._has_stalled():
            self._timed = self._is_closing  # The other copies still get their turn to close.
            if self._is_closing:
                self.timeout = min(self.timeout or math.inf, _SECONDS_TO_CLOSE_AFTER_A_STALL)
                self.heartbeat()
            raise Stalled(f"{frame.f_code.co_filename}, line {frame.f_lineno}")

    def _has_stalled(self) -> bool:
        return self._timed and self._quiet_polls * _POLL_SECONDS > (self.timeout or math.inf)

    def _watch(self, done: threading.Event) -> None:
        # Polls are counted, not seconds, so a laptop's sleep or a Ctrl-Z is not taken for a stall.
        while not done.wait(_POLL_SECONDS):
            self._quiet_polls += 1
            if self._has_stalled():
                self._has_sent_stall = True
                if sys.platform == "win32":
                    signal.raise_signal(_STALL_SIGNAL)
                else:
                    signal.pthread_kill(threading.main_thread().ident or 0, _STALL_SIGNAL)
