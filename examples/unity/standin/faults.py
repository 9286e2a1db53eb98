"""Things that go wrong with real players, on demand. Each strikes at most once in a process."""

import math
import os
import signal
import time
from argparse import Namespace
from collections.abc import Iterator

from standin.endings import idle
from standin.journal import Journal
from standin.messages import CLOSE, Message, envelope
from standin.side_channels import UNKNOWN, frame

_AT_START = ("exit", "never-connect", "silent", "version", "old-protocol")
_IN_PLAY = (
    "crash",
    "hang",
    "pause",
    "quit",
    "nan-observation",
    "nan-reward",
    "malformed",
    "wrong-shape",
    "large",
)
FAULTS = _AT_START + _IN_PLAY

_SEGMENTATION_FAULT = 139
_LARGE_PADDING = 6 * 2**20  # Over gRPC's default limit of 4 MiB.


class Quitting(Exception):
    """The game wants to stop, and must tell the trainer first."""

    request = envelope(CLOSE).SerializeToString()


class Fault:
    def __init__(self, options: Namespace, journal: Journal) -> None:
        self._options = options
        self._journal = journal
        self._due = options.fault_after if options.fault in _IN_PLAY else None

    def strikes(self, name: str) -> bool:
        """Whether the fault of this name happens now."""
        if name != self._options.fault:
            return False
        if marker := self._options.fault_once:
            try:
                marker.touch(exist_ok=False)  # Atomic, so of several players only one is struck.
            except FileExistsError:
                return False
        self._journal.report("fault", name=name)
        return True

    def serialize(self, request: Message, exchanges: int) -> bytes:
        """The bytes to send for a request that follows so many others."""
        if exchanges != self._due or not self.strikes(self._options.fault):
            return request.SerializeToString()
        match self._options.fault:
            case "crash":
                os._exit(_SEGMENTATION_FAULT)
            case "hang":
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
                idle()
            case "pause":
                time.sleep(self._options.pause_seconds)
            case "quit":
                raise Quitting
            case "malformed":
                return b"\xff" * 64
            case "large":
                request.unity_output.rl_output.side_channel += frame(UNKNOWN, bytes(_LARGE_PADDING))
            # These spoil every entry, because a trainer may rightly ignore some.
            case "nan-reward":
                for entry in _entries(request):
                    entry.reward = math.nan
            case "nan-observation":
                for floats in _first_vectors(request):
                    floats[0] = math.nan
            case "wrong-shape":
                for floats in _first_vectors(request):
                    del floats[-1]
        return request.SerializeToString()


def _entries(request: Message) -> Iterator[Message]:
    for keyed in request.unity_output.rl_output.agent_infos:
        yield from keyed.value.value


def _first_vectors(request: Message) -> Iterator[Message]:
    """The floats of each entry's first observation that is neither empty nor an image."""
    for entry in _entries(request):
        for observation in entry.observations:
            if len(observation.shape) < 3 and observation.float_data.data:
                yield observation.float_data.data
                break
