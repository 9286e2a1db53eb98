"""The gRPC server that one game calls. The game blocks in each call until it is answered."""

import errno
import queue
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc

from canter.envs.unity.messages import CLOSING
from canter.errors import CanterError

_SERVICE, _METHOD = "communicator_objects.UnityToExternalProto", "Exchange"
_OPTIONS = (
    ("grpc.so_reuseport", 0),  # Otherwise two trainers would share a port, and each other's games.
    ("grpc.max_receive_message_length", -1),  # gRPC would refuse without telling us why.
)


class BusyPortError(CanterError):
    pass


class Server:
    """Listens on loopback only: the protocol has no authentication."""

    def __init__(self, port: int | None) -> None:
        """Without a port, takes a free one."""
        self._calls: queue.SimpleQueue[tuple[bytes, queue.SimpleQueue]] = queue.SimpleQueue()
        self._answering: queue.SimpleQueue | None = None
        self._lock, self._is_closing = threading.Lock(), False
        self.has_said_goodbye = threading.Event()
        # A second thread lets an Editor call anew while a call from before its crash is open.
        self._threads = ThreadPoolExecutor(2, "unity")
        method = grpc.unary_unary_rpc_method_handler(self._exchange)
        handlers = [grpc.method_handlers_generic_handler(_SERVICE, {_METHOD: method})]
        self._server = grpc.server(self._threads, handlers, options=_OPTIONS)
        self.port = self._listen(port)
        self._server.start()

    def receive(self, seconds: float) -> bytes | None:
        try:
            request, self._answering = self._calls.get(timeout=seconds)
        except queue.Empty:
            return None
        return request

    def answer(self, reply: bytes) -> None:
        if self._answering is not None:
            self._answering.put(reply)
            self._answering = None

    def say_goodbye(self) -> None:
        """Tell the game to quit, in answer to its open call or to its next."""
        with self._lock:
            self._is_closing = True
        self.answer(CLOSING)
        while self.receive(0) is not None:
            self.answer(CLOSING)

    def close(self) -> None:
        self.say_goodbye()
        self._server.stop(grace=0.5).wait()
        self._threads.shutdown(wait=False)

    def _exchange(self, request: bytes, context: Any) -> bytes:
        replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        with self._lock:
            if self._is_closing:
                replies.put(CLOSING)
            else:
                self._calls.put((request, replies))
        while True:
            try:
                reply = replies.get(timeout=1.0)
            except queue.Empty:
                # Ctrl-C can strike between taking a call and noting it. Python waits for this
                # thread at exit, so it must end by itself.
                if not self._is_closing and threading.main_thread().is_alive():
                    continue
                reply = CLOSING
            if reply is CLOSING:
                self.has_said_goodbye.set()
            return reply

    def _listen(self, port: int | None) -> int:
        """The game dials "localhost", which may mean either address, so this takes both."""
        try:
            if port is not None and (port > 65535 or _probe("127.0.0.1", port) != "free"):
                raise RuntimeError
            taken = self._server.add_insecure_port(f"127.0.0.1:{port or 0}")
            if (state := _probe("::1", taken)) == "busy":
                raise RuntimeError
            if state == "free":
                self._server.add_insecure_port(f"[::1]:{taken}")
        except RuntimeError:
            raise BusyPortError(f"Port {port} is busy, or closed to this user.") from None
        return taken


def _probe(address: str, port: int) -> str:
    """gRPC would log its own failure at length, and not say which kind it was."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
            if sys.platform != "win32":  # A closed run's connections linger, and are no obstacle.
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((address, port))
    except OSError as error:
        return "busy" if error.errno == errno.EADDRINUSE else "unusable"
    return "free"
