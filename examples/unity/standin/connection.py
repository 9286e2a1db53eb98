"""The gRPC client. Unity dials the trainer, and blocks in each call until it is answered."""

import grpc
from google.protobuf.message import DecodeError

from standin.endings import BadReply, Ending, Failure
from standin.messages import CARRY_ON, CLOSE, Envelope, Message

_METHOD = "/communicator_objects.UnityToExternalProto/Exchange"

# The receive limit stays at gRPC's 4 MiB, as it does in Unity.
_CHANNEL_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
)


class Connection:
    def __init__(self, port: int) -> None:
        self._channel = grpc.insecure_channel(f"127.0.0.1:{port}", _CHANNEL_OPTIONS)
        # With no serialisers the call carries raw bytes, which lets a fault send any it likes.
        self._call = self._channel.unary_unary(_METHOD)

    def exchange(self, request: bytes, wait_for_trainer: bool | None = None) -> Message:
        """Send a request and return the reply's `unity_input`, or end the player."""
        try:
            reply = Envelope.FromString(self._call(request, wait_for_ready=wait_for_trainer))
        except grpc.RpcError as error:
            raise Failure(f"the call failed with {error.code().name}: {error.details()}") from None
        except DecodeError:
            raise BadReply("the reply is not a UnityMessageProto") from None
        status = reply.header.status
        if status == CLOSE:
            raise Ending("the trainer sent status 400")
        if status != CARRY_ON:
            raise BadReply(f"the reply has status {status}, which is neither 200 nor 400")
        return reply.unity_input

    def close(self) -> None:
        self._channel.close()
