"""The gRPC server that one game calls. The game blocks in each call until it is answered.

This drives gRPC's completion queue from the trainer's own thread. `grpc.server` wraps the same
queue, but hands each call from thread to thread four times, which makes a step half as long again.

A Ctrl-C in the midst of an event would lose the game's call, so it could not be told to quit.
"""

import errno
import socket
import sys
import time
from typing import Any

from grpc._cython import cygrpc

from canter.envs.unity.messages import CLOSING
from canter.errors import CanterError
from canter.system.signals import uninterrupted

_METHOD = b"/communicator_objects.UnityToExternalProto/Exchange"
_OPTIONS = (
    ("grpc.so_reuseport", 0),  # Otherwise two trainers would share a port, and each other's games.
    ("grpc.max_receive_message_length", -1),  # gRPC would refuse without telling us why.
)
_SECONDS_TO_CLOSE = 2.0


class BusyPortError(CanterError):
    pass


class Server:
    """Listens on loopback only: the protocol has no authentication."""

    def __init__(self, port: int | None) -> None:
        """Listen on `port`, or on a free port if it is None."""
        self._events, self._server = cygrpc.CompletionQueue(), cygrpc.Server(_OPTIONS, False)
        self._server.register_completion_queue(self._events)
        self._open_call: Any = None
        self._request: bytes | None = None
        self._has_said_goodbye = self._is_closing = self._has_closed = False
        try:
            self.port = self._listen(port)
        except BusyPortError:
            self._server.start()  # Only a server that has started gives its ports back.
            self.close()
            raise
        self._server.start()
        self._expect_call()

    def receive(self, seconds: float) -> bytes | None:
        deadline = time.time() + seconds
        while self._next_event(deadline):
            if self._request is not None:
                return self._request
        return None

    def answer(self, reply: bytes) -> None:
        with uninterrupted:
            if (call := self._open_call) is not None:
                self._open_call, message = None, cygrpc.SendMessageOperation(reply, 0)
                _end(call, cygrpc.StatusCode.ok, "goodbye" if reply is CLOSING else "sent", message)

    def say_goodbye(self, seconds: float = 0.0) -> bool:
        """Tell the game to quit, in its open call or its next. Returns whether that was sent."""
        deadline = time.time() + seconds
        self.answer(CLOSING)
        while not self._has_said_goodbye and self._next_event(deadline):
            self.answer(CLOSING)
        return self._has_said_goodbye

    def close(self) -> None:
        self._is_closing = True
        self._server.shutdown(self._events, ("closed", None))
        self._server.cancel_all_calls()
        deadline = time.time() + _SECONDS_TO_CLOSE
        while not self._has_closed and self._next_event(deadline):
            pass
        if self._has_closed:
            self._server.destroy()

    def _expect_call(self) -> None:
        self._server.request_call(self._events, self._events, ("called", None))

    def _next_event(self, deadline: float) -> bool:
        """Handle one event, and keep any request in `_request`. False after the deadline."""
        with uninterrupted:
            return self._handle(self._events.poll(deadline))

    def _handle(self, event: Any) -> bool:
        self._request = None
        if event.completion_type == cygrpc.CompletionType.queue_timeout:
            return False
        kind, call = event.tag
        if kind == "called" and event.success:
            if event.call_details.method == _METHOD:
                receiving = [cygrpc.ReceiveMessageOperation(0)]
                event.call.start_server_batch(receiving, ("received", event.call))
            else:
                _end(event.call, cygrpc.StatusCode.unimplemented, "sent")
            if not self._is_closing:
                self._expect_call()
        elif kind == "received" and (request := event.batch_operations[0].message()) is not None:
            self._open_call, self._request = call, request
        self._has_said_goodbye |= kind == "goodbye"
        self._has_closed |= kind == "closed"
        return True

    def _listen(self, port: int | None) -> int:
        """The game dials "localhost", which may mean either address, so this takes both."""
        is_free = port is None or (port <= 65535 and _probe("127.0.0.1", port) == "free")
        taken = is_free and self._server.add_http2_port(b"127.0.0.1:%d" % (port or 0))
        if not taken or (state := _probe("::1", taken)) == "busy":
            raise BusyPortError(f"Port {port or taken} is busy, or closed to this user.")
        if state == "free":
            self._server.add_http2_port(b"[::1]:%d" % taken)
        return taken


def _end(call: Any, status: Any, kind: str, *messages: Any) -> None:
    operations = [
        cygrpc.SendInitialMetadataOperation((), 0),
        *messages,
        cygrpc.SendStatusFromServerOperation((), status, b"", 0),
        cygrpc.ReceiveCloseOnServerOperation(0),
    ]
    call.start_server_batch(operations, (kind, call))


def _probe(address: str, port: int) -> str:
    """Whether a port is "free", "busy" or "unusable". gRPC's own failure is noisy and vague."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
            if sys.platform != "win32":  # A closed run's connections linger, and are no obstacle.
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((address, port))
    except OSError as error:
        return "busy" if error.errno == errno.EADDRINUSE else "unusable"
    return "free"
