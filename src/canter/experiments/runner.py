"""A process that works through jobs, one after another, with its imports and compiled code warm."""

import os
import pickle
import queue
import signal
import sys
import threading
from contextlib import suppress
from typing import Any, BinaryIO

from canter.remote.local import send, take_channels
from canter.system.signals import STOP_SIGNALS

_SECONDS_TO_SAVE = 30.0


class _Runner:
    def __init__(self, orders: BinaryIO, replies: BinaryIO) -> None:
        self._orders, self._replies = orders, replies
        self._jobs: queue.SimpleQueue = queue.SimpleQueue()
        self._must_stop = False

    def serve(self) -> None:
        sys.path[:] = pickle.load(self._orders)[0]
        threading.Thread(target=self._listen, daemon=True).start()
        from canter.experiments.jobs import Reporter, work

        while (job := self._jobs.get()) is not None:
            self._tell(work(job, Reporter(self._tell)))

    def _tell(self, event: Any) -> bool:
        with suppress(OSError):  # The parent has gone, and the run is about to be stopped.
            send(self._replies, "event", event)
        return self._must_stop

    def _listen(self) -> None:
        """An order is a job, or None to stop the current one. The channel closes at the end, or
        when the parent dies."""
        with suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                (job,) = pickle.load(self._orders)
                if job is None:
                    self._stop()
                else:
                    self._must_stop = False
                    self._jobs.put(job)
        self._stop()
        self._jobs.put(None)
        threading.Timer(_SECONDS_TO_SAVE, os._exit, [1]).start()

    def _stop(self) -> None:
        self._must_stop = True
        if hasattr(signal, "pthread_kill"):  # This also wakes an environment that is waiting.
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def main() -> None:
    for number in STOP_SIGNALS:
        # One that nohup has us ignore stays so, but SIGTERM is how a run is told to stop.
        if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # Between runs there is nothing to stop.
    _Runner(*take_channels()).serve()
    with suppress(OSError):  # The terminal may have closed.
        sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
