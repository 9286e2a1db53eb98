"""A worker process: one host collector, driven by a WorkerPool."""

import gc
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
from canter.remote.local import send, take_channels
from canter.system.signals import STOP_SIGNALS

SECONDS_BETWEEN_HEARTBEATS = 0.1


class _CalledOff(BaseException):
    """The run has ended, so nobody waits for this rollout."""


class _Server:
    def __init__(self, replies: BinaryIO) -> None:
        self._replies, self._last_heartbeat = replies, 0.0
        self._orders: queue.SimpleQueue = queue.SimpleQueue()
        self._is_closing = False
        self._collector: Any = None

    def listen(self, channel: BinaryIO) -> None:
        """The channel closes when the parent dies, and then this ends the worker in mid-step."""
        try:
            while True:
                order = pickle.load(channel)
                self._is_closing = order[0] == "close"
                self._orders.put(order)
        finally:
            os._exit(1)

    def serve(self) -> None:
        with suppress(_CalledOff):
            while (order := self._orders.get())[0] != "close":
                self._carry_out(*order)
        if self._collector is not None:
            self._collector.close()

    def _carry_out(self, name: str, *arguments: Any) -> None:
        try:
            method = self._open if name == "open" else getattr(self._collector, name)
            send(self._replies, "done", method(*arguments))
        except Exception as error:
            send(self._replies, "failed", explain(error))

    def _open(
        self, path: list[str], packed_recipe: bytes, seeds: list[int], rng: Any, first_copy: int
    ) -> Any:
        sys.path[:] = path
        from canter.collect.host import HostCollector

        environment = pickle.loads(packed_recipe).open(seeds)
        self._collector = HostCollector(environment, seeds, rng, self._heartbeat, first_copy)
        gc.freeze()  # The collector of cycles need not walk all that was imported, again and again.
        return dict(self._collector.behaviors), self._collector.time_limit

    def _heartbeat(self) -> None:
        """Tell the parent that steps are still being taken, however long a rollout lasts."""
        if self._is_closing:
            raise _CalledOff
        if (now := time.monotonic()) - self._last_heartbeat > SECONDS_BETWEEN_HEARTBEATS:
            self._last_heartbeat = now
            send(self._replies, "alive", None)


def main() -> None:
    # A signal to the whole group is the parent's to handle: it still needs the current rollout.
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    incoming, replies = take_channels()
    server = _Server(replies)
    threading.Thread(target=server.listen, args=(incoming,), daemon=True).start()
    server.serve()
    sys.stdout.flush()
    os._exit(0)  # A normal exit would wait for the listening thread's lock on its file.


if __name__ == "__main__":
    main()
