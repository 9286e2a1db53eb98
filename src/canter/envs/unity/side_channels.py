"""What travels beside the steps: engine settings and parameters to a game, and statistics back.

A frame is a 16-byte id, an int32 length and that many bytes. Everything is little-endian.
"""

import struct
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple
from uuid import UUID

from canter.envs.unity.malformed import MalformedError
from canter.envs.unity.settings import EngineSettings
from canter.errors import CanterError

ENGINE = UUID("e951342c-4f7e-11ea-b238-784f4387d1f7").bytes_le
PARAMETERS = UUID("534c891e-810f-11ea-a9d0-822485860400").bytes_le
STATISTICS = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520").bytes_le

_HEADER = struct.Struct("<16si")
_RANDOM_SAMPLERS = ("uniform", "gaussian", "multirangeuniform")  # In the order of their codes.
_AGGREGATIONS = ("mean", "latest", "sum", "histogram")  # Also in the order of their codes.


class Sampler(NamedTuple):
    """An environment parameter. The game draws from it each time that it reads the value."""

    kind: Literal["constant", "uniform", "gaussian", "multirangeuniform"]
    numbers: tuple[float, ...]  # By kind: value; min, max; mean, deviation; pairs of min, max.
    seed: int = -1

    def __str__(self) -> str:
        numbers = ", ".join(f"{number:g}" for number in self.numbers)
        return numbers if self.kind == "constant" else f"{self.kind}({numbers})"


class Statistic(NamedTuple):
    tag: str
    value: float
    aggregation: str


def engine_frames(engine: EngineSettings) -> bytes:
    payloads = (
        struct.pack("<3i", 0, engine.width, engine.height),
        struct.pack("<2i", 1, engine.quality_level),
        struct.pack("<if", 2, engine.time_scale),
        struct.pack("<2i", 3, engine.target_frame_rate),
        struct.pack("<2i", 4, engine.capture_frame_rate),
    )
    return b"".join(_frame(ENGINE, payload) for payload in payloads)


def parameter_frames(samplers: Mapping[str, Sampler]) -> bytes:
    frames = []
    for name, (kind, numbers, seed) in samplers.items():
        if not name.isascii():
            raise CanterError(f"Unity reads only ASCII in a parameter's name. Rename {name!r}.")
        codes = [0] if kind == "constant" else [1, seed, _RANDOM_SAMPLERS.index(kind)]
        if kind == "multirangeuniform":
            codes.append(len(numbers))
        layout = f"<i{len(name)}s{len(codes)}i{len(numbers)}f"
        payload = struct.pack(layout, len(name), name.encode(), *codes, *numbers)
        frames.append(_frame(PARAMETERS, payload))
    return b"".join(frames)


def read_frames(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each frame's channel and payload."""
    position = 0
    while position < len(data):
        start = position + _HEADER.size
        channel, length = _HEADER.unpack_from(data, position) if start <= len(data) else (b"", -1)
        if not 0 <= length <= len(data) - start:
            raise MalformedError("a side-channel frame is cut short")
        position = start + length
        yield channel, data[start:position]


def read_statistic(payload: bytes) -> Statistic:
    length = int.from_bytes(payload[:4], "little")
    if len(payload) < length + 12:
        raise MalformedError("a statistic is cut short")
    value, code = struct.unpack_from("<fi", payload, 4 + length)
    if not 0 <= code < len(_AGGREGATIONS):
        raise MalformedError(f"a statistic has the unknown aggregation {code}")
    return Statistic(payload[4 : 4 + length].decode(errors="replace"), value, _AGGREGATIONS[code])


def _frame(channel: bytes, payload: bytes) -> bytes:
    return _HEADER.pack(channel, len(payload)) + payload
