"""The program that a LocalRemote starts. It hosts one object, and runs the calls that arrive."""

import os
import pickle
import queue
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import Any, BinaryIO

from canter.errors import explain
from canter.remote.local import SECONDS_BETWEEN_HEARTBEATS, SECONDS_TO_SAVE, write_message
from canter.remote.protocol import Parent, Reply
from canter.system.signals import STOP_SIGNALS


class _Stopped(BaseException):
    """Ends a call at a heartbeat. It is no Exception, so that other handlers let it through."""


class _Server:
    def __init__(self, incoming: BinaryIO, outgoing: BinaryIO) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        sys.path[:] = pickle.load(incoming)
        hosted, self._trains = pickle.load(incoming)
        self._object = hosted(Parent(self._heartbeat, self._send))
        self._calls: queue.SimpleQueue = queue.SimpleQueue()
        # A call shares this with the others that were made between the same two stops.
        self._must_stop = threading.Event()
        self._last_heartbeat = 0.0

    def serve(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        while (call := self._calls.get()) is not None:
            self._must_stop, method, arguments = call
            try:
                self._raise_if_stopped()
                self._reply(Reply("done", getattr(self._object, method)(*arguments)))
            except _Stopped:
                self._reply(Reply("stopped"))
            except Exception as error:
                self._reply(Reply("failed", explain(error)))

    def _listen(self) -> None:
        """The pipe closes when the parent dies. That ends this process, even in mid-step."""
        must_stop = threading.Event()
        try:
            while True:
                if (message := pickle.load(self._incoming)) == "stop":
                    self._stop(must_stop)
                    must_stop = threading.Event()
                else:
                    self._calls.put((must_stop, *message))
        finally:
            if self._trains:
                self._stop(must_stop)
                self._calls.put(None)
                time.sleep(SECONDS_TO_SAVE)
            os._exit(1)

    def _stop(self, must_stop: threading.Event) -> None:
        must_stop.set()
        if self._trains and hasattr(signal, "pthread_kill"):  # This wakes a waiting environment.
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    def _raise_if_stopped(self) -> None:
        if self._must_stop.is_set():
            raise _Stopped

    def _heartbeat(self) -> None:
        self._raise_if_stopped()
        if (now := time.monotonic()) - self._last_heartbeat > SECONDS_BETWEEN_HEARTBEATS:
            self._last_heartbeat = now
            write_message(self._outgoing, None)

    def _send(self, event: Any) -> bool:
        write_message(self._outgoing, Reply("event", event))
        return self._must_stop.is_set()

    def _reply(self, reply: Reply) -> None:
        with suppress(Exception):  # The terminal may have closed.
            sys.stdout.flush()  # Once the parent has the reply, it may kill this process.
        write_message(self._outgoing, reply)


def take_pipes() -> tuple[BinaryIO, BinaryIO]:
    """They move off stdin and stdout, so that code which prints or reads cannot corrupt them."""
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    return incoming, outgoing


def main() -> None:
    # Signals are the parent's to handle, except during a run, which installs its own handlers.
    for number in STOP_SIGNALS:
        # One that nohup has us ignore stays ignored, but SIGTERM is how a run is asked to stop.
        if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    with suppress(EOFError):  # The parent died before it named the class to host.
        _Server(*take_pipes()).serve()
    os._exit(0)  # A normal exit would wait for the listening thread's lock on its pipe.


if __name__ == "__main__":
    main()
