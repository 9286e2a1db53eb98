"""Side channels: engine settings and environment parameters come in, statistics go out."""

import random
import struct
from collections.abc import Callable
from enum import IntEnum
from typing import Any
from uuid import UUID

from standin.endings import BadReply
from standin.journal import Journal

ENGINE = UUID("e951342c-4f7e-11ea-b238-784f4387d1f7")
PARAMETERS = UUID("534c891e-810f-11ea-a9d0-822485860400")
STATS = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520")
ANALYTICS = UUID("b664a4a9-d86f-5a5f-95cb-e8353a7e8356")
# Stands for a channel that a game defines for itself, which no trainer knows.
UNKNOWN = UUID("57a9d100-0000-4000-8000-0123456789ab")

_ENGINE_SETTINGS = {
    0: ("resolution", "2i"),
    1: ("quality_level", "i"),
    2: ("time_scale", "f"),
    3: ("target_frame_rate", "i"),
    4: ("capture_frame_rate", "i"),
}


class Aggregation(IntEnum):
    MEAN = 0
    MOST_RECENT = 1
    SUM = 2
    HISTOGRAM = 3


def frame(channel: UUID, payload: bytes) -> bytes:
    return channel.bytes_le + struct.pack("<i", len(payload)) + payload


class _Reader:
    """Reads little-endian values in turn, and refuses to run past the end."""

    def __init__(self, data: bytes) -> None:
        self.rest = data

    def take(self, size: int) -> bytes:
        if not 0 <= size <= len(self.rest):
            raise BadReply(f"side-channel data needs {size} bytes but has {len(self.rest)} left")
        taken, self.rest = self.rest[:size], self.rest[size:]
        return taken

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack("<" + layout, self.take(struct.calcsize("<" + layout)))

    def integer(self) -> int:
        return self.unpack("i")[0]

    def string(self) -> str:
        return self.take(self.integer()).decode("ascii", errors="replace")

    def floats(self) -> tuple[float, ...]:
        data = self.take(4 * self.integer())
        return struct.unpack(f"<{len(data) // 4}f", data)


class SideChannels:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._parameters: dict[str, Callable[[], float]] = {}
        self._outgoing: list[bytes] = []

    def parameter(self, name: str, default: float) -> float:
        """An environment parameter. A sampler draws afresh on every read."""
        draw = self._parameters.get(name)
        return draw() if draw else default

    def send(self, channel: UUID, payload: bytes) -> None:
        self._outgoing.append(frame(channel, payload))

    def send_stat(self, name: str, value: float, aggregation: Aggregation) -> None:
        key = name.encode("ascii")
        self.send(STATS, struct.pack(f"<i{len(key)}sfi", len(key), key, value, aggregation))
        self._journal.report("stat", name=name, value=value, aggregation=aggregation.name.lower())

    def take_outgoing(self) -> bytes:
        frames, self._outgoing = self._outgoing, []
        return b"".join(frames)

    def receive(self, data: bytes) -> None:
        frames = _Reader(data)
        while frames.rest:
            channel = UUID(bytes_le=frames.take(16))
            payload = _Reader(frames.take(frames.integer()))
            if channel == ENGINE:
                self._receive_engine_setting(payload)
            elif channel == PARAMETERS:
                self._receive_parameter(payload)
            else:
                if channel != ANALYTICS:
                    self._journal.log(f"Skipped data on the unknown side channel {channel}")
                continue
            if payload.rest:
                raise BadReply(f"a frame on channel {channel} has {len(payload.rest)} spare bytes")

    def _receive_engine_setting(self, payload: _Reader) -> None:
        """Settings are only reported: there is no screen, and the game always runs flat out."""
        kind = payload.integer()
        if kind not in _ENGINE_SETTINGS:
            raise BadReply(f"there is no engine setting of kind {kind}")
        setting, layout = _ENGINE_SETTINGS[kind]
        values = payload.unpack(layout)
        value = values if len(values) > 1 else values[0]
        self._journal.report("engine", setting=setting, value=value)

    def _receive_parameter(self, payload: _Reader) -> None:
        name, form = payload.string(), payload.integer()
        if form == 0:
            (value,) = payload.unpack("f")
            self._parameters[name] = lambda: value
            self._journal.report("parameter", name=name, kind="constant", value=value)
        elif form == 1:
            seed = payload.integer()
            kind, arguments, self._parameters[name] = _read_sampler(payload, random.Random(seed))
            self._journal.report("parameter", name=name, kind=kind, seed=seed, arguments=arguments)
        else:
            raise BadReply(f"parameter {name!r} has the unknown form {form}")


def _read_sampler(
    payload: _Reader, generator: random.Random
) -> tuple[str, tuple[float, ...], Callable[[], float]]:
    """A sampler's kind, its arguments and a function that draws from it."""
    kind = payload.integer()
    if kind == 0:
        bounds = payload.unpack("2f")
        return "uniform", bounds, lambda: generator.uniform(*bounds)
    if kind == 1:
        moments = payload.unpack("2f")
        return "gaussian", moments, lambda: generator.gauss(*moments)
    if kind != 2:
        raise BadReply(f"there is no sampler of kind {kind}")
    bounds = payload.floats()
    if not bounds or len(bounds) % 2:
        raise BadReply(f"a multi-range sampler needs pairs of bounds, not {bounds}")
    ranges = list(zip(bounds[::2], bounds[1::2], strict=True))
    widths = [abs(high - low) for low, high in ranges]
    weights = widths if any(widths) else None

    def draw() -> float:
        return generator.uniform(*generator.choices(ranges, weights)[0])

    return "multirangeuniform", bounds, draw
