"""A worker process: one host collector, driven by a WorkerPool."""

import os
import pickle
import queue
import signal
import sys
import threading
import time
from typing import Any, BinaryIO

from canter.collect.processes import send, take_channels
from canter.errors import explain

SECONDS_BETWEEN_HEARTBEATS = 0.1


class _Server:
    def __init__(self, replies: BinaryIO) -> None:
        self._replies, self._last_heartbeat = replies, 0.0
        self._collector: Any = None

    def serve(self, orders: queue.SimpleQueue) -> None:
        while (order := orders.get())[0] != "close":
            try:
                method = self._open if order[0] == "open" else getattr(self._collector, order[0])
                send(self._replies, "done", method(*order[1:]))
            except Exception as error:
                send(self._replies, "failed", explain(error))
        if self._collector is not None:
            self._collector.close()

    def _open(
        self, path: list[str], packed_recipe: bytes, seeds: list[int], rng: Any, first_copy: int
    ) -> Any:
        sys.path[:] = path
        from canter.collect.host import HostCollector

        environment = pickle.loads(packed_recipe).open(len(seeds))
        self._collector = HostCollector(environment, seeds, rng, self._beat, first_copy)
        return dict(self._collector.behaviors), self._collector.time_limit

    def _beat(self) -> None:
        """Tell the parent that steps are still being taken, however long a rollout lasts."""
        if (now := time.monotonic()) - self._last_heartbeat > SECONDS_BETWEEN_HEARTBEATS:
            self._last_heartbeat = now
            send(self._replies, "alive", None)


def _listen(channel: BinaryIO, orders: queue.SimpleQueue) -> None:
    """The channel closes when the parent dies, and then this ends the worker even in mid-step."""
    try:
        while True:
            orders.put(pickle.load(channel))
    finally:
        os._exit(1)


def main() -> None:
    # A signal to the whole group is the parent's to handle: it still needs the current rollout.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    incoming, replies = take_channels()
    orders: queue.SimpleQueue = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(incoming, orders), daemon=True).start()
    _Server(replies).serve(orders)
    sys.stdout.flush()
    os._exit(0)  # A normal exit would wait for the listening thread's lock on its file.


if __name__ == "__main__":
    main()
