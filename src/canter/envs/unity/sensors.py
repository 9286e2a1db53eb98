"""Decodes observations. Images come out with their channels first, as a game's model gets them."""

import io
import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from canter.envs.unity.malformed import MalformedError
from canter.envs.unity.messages import GOAL_SIGNAL, PNG
from canter.envs.unity.packages import version_numbers
from canter.envs.unity.spaces import floats, pixels
from canter.policy.spaces import Leaf

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_MOST_VALUES = 2**26  # In one observation. A shape alone must not be able to fill the memory.
_EQUIVARIANT, _VARIABLE_SIZE = 2, 4  # Properties of a dimension.
# Packages from 3.0 declare images as [C, H, W]. Up to this one they still send floats as [H, W, C].
_LAST_TO_MISORDER_FLOATS = (4, 0, 0)


@dataclass(frozen=True)
class Sensor:
    name: str
    leaf: Leaf
    floats_end_in_channels: bool = False
    is_goal: bool = False  # As the game declares it. Only a vector's leaf says so too.

    @classmethod
    def describe(cls, observation: Any, package_version: str, float_order: str) -> "Sensor":
        """Describe a sensor from its first observation. If that is a PNG, pixels stay uint8."""
        shape, name = tuple(observation.shape), observation.name
        is_goal, is_png = observation.type == GOAL_SIGNAL, observation.compression == PNG
        if not 1 <= len(shape) <= 3 or min(shape) < 0 or math.prod(shape) > _MOST_VALUES:
            raise MalformedError(f"the sensor {name!r} has the shape {list(shape)[:8]}")
        if len(shape) < 3 or not min(shape):
            is_set = len(shape) == 2 and _VARIABLE_SIZE in observation.dimension_properties[:1]
            kind: Any = "entities" if is_set and min(shape) else "goal" if is_goal else "vector"
            return cls(name, floats(shape, kind), is_goal=is_goal)

        version = version_numbers(package_version)
        declared_last = _declares_channels_last(observation, version)
        shape = (shape[2], *shape[:2]) if declared_last else shape
        sent_last = declared_last or version <= _LAST_TO_MISORDER_FLOATS
        leaf = pixels(shape) if is_png else floats(shape, "image")
        ends_in_channels = sent_last if float_order == "auto" else "last" in float_order
        return cls(name, leaf, ends_in_channels, is_goal)

    @property
    def kinds(self) -> set[str]:
        """Such as "image" and "goal", for a camera that shows the goal."""
        return {str(self.leaf.sensor), *["goal"] * self.is_goal}

    def read_floats(self, observations: Sequence[Any]) -> np.ndarray:
        """[B, *shape], from uncompressed observations."""
        chunks, shape = [sent.floats.data for sent in observations], self.leaf.shape
        if wrong := set(map(len, chunks)) - {4 * self.leaf.size}:
            raise MalformedError(
                f"the sensor {self.name!r} has the shape {list(shape)}, but an agent sent "
                f"{min(wrong) // 4} numbers for it. Agents of one behaviour need the same sensors"
            )
        values = np.frombuffer(b"".join(chunks), "<f4")
        if self.floats_end_in_channels:
            return values.reshape(-1, *shape[1:], shape[0]).transpose(0, 3, 1, 2)
        return values.reshape(len(chunks), *shape)

    def read(self, observations: Sequence[Any]) -> np.ndarray:
        """[B, *shape]. Raises FloatingPointError, with the row, for NaN or infinity."""
        if self.leaf.sensor != "image":
            return _finite(self.read_floats(observations))
        batch = np.empty((len(observations), *self.leaf.shape), self.leaf.stored_dtype)
        is_bytes = batch.dtype == np.uint8
        for row, observation in enumerate(observations):  # Each agent chooses its compression.
            if observation.compression == PNG:
                pixels = self._read_png(observation)
                batch[row] = pixels if is_bytes else pixels / np.float32(255)
            else:
                values = _finite(self.read_floats([observation]), row)[0]
                batch[row] = np.rint(values.clip(0, 1) * 255) if is_bytes else values
        return batch

    def _read_png(self, observation: Any) -> np.ndarray:
        """[C, H, W] bytes."""
        channels, mapping = self.leaf.shape[0], list(observation.channel_mapping)
        files = [self._decode(file) for file in _png_files(observation.compressed_data)]
        wanted = len(mapping) or channels
        # Unity's sensors send three colours a file. A custom one may count on alpha, or on grey.
        if wanted != sum(map(len, files)) and wanted <= 3 * len(files):
            files = [file[:3] if len(file) >= 3 else file[[0, 0, 0]] for file in files]
        count = sum(map(len, files))
        if not mapping:
            # A grey camera still sends three colours.
            mapping = [0, 0, 0] if channels == 1 and count > 1 else list(range(channels))
            mapping += [-1] * (count - len(mapping))
        if len(mapping) != count or set(mapping) - {-1} != set(range(channels)):
            raise MalformedError(
                f"the {len(files)} PNG files of the sensor {self.name!r} and their mapping do not "
                f"make its {channels} channels"
            )
        planes = np.concatenate(files)
        if mapping == list(range(channels)):
            return planes
        merged = [planes[np.equal(mapping, channel)].mean(axis=0) for channel in range(channels)]
        return np.rint(merged).astype(np.uint8)

    def _decode(self, file: bytes) -> np.ndarray:
        """[planes, H, W] bytes: grey or three colours, and then alpha if the file has it."""
        if _png_sides(file) != self.leaf.shape[1:]:
            raise MalformedError(
                f"the sensor {self.name!r} is {self.leaf.shape[1:]} pixels, but its PNG is not"
            )
        try:
            picture = Image.open(io.BytesIO(file), formats=["PNG"])
            planes = np.asarray(picture.convert("RGB") if picture.mode in ("1", "P") else picture)
        except Exception:  # Pillow has many kinds of error for a broken file.
            raise MalformedError(f"a PNG of the sensor {self.name!r} is damaged") from None
        if planes.dtype != np.uint8:  # 16-bit grey. Of colours, Pillow keeps the high byte itself.
            planes = (planes >> 8).astype(np.uint8)
        return np.atleast_3d(planes).transpose(2, 0, 1)


def _finite(values: np.ndarray, first_row: int = 0) -> np.ndarray:
    if not np.isfinite(values).all():
        raise FloatingPointError(first_row + int(np.argwhere(~np.isfinite(values))[0, 0]))
    return values


def _declares_channels_last(observation: Any, version: tuple[int, ...]) -> bool:
    shape, properties = tuple(observation.shape), list(observation.dimension_properties)
    if len(properties) == 3 and (properties[0] == _EQUIVARIANT) != (properties[2] == _EQUIVARIANT):
        return properties[0] == _EQUIVARIANT
    sides = _png_sides(observation.compressed_data) if observation.compression == PNG else None
    if (sides == shape[:2]) != (sides == shape[1:]):
        return sides == shape[:2]
    return version < (3,)


def _png_sides(file: bytes) -> tuple[int, ...] | None:
    """The height and the width, from the header."""
    return struct.unpack_from(">2I", file, 16)[::-1] if len(file) >= 24 else None


def _png_files(data: bytes) -> Iterator[bytes]:
    """Follows the chunks, since "IEND" may also turn up among the pixels."""
    start = 0
    while start < len(data):
        if not data.startswith(_PNG_SIGNATURE, start):
            raise MalformedError("a compressed observation is not PNG")
        end, kind = start + len(_PNG_SIGNATURE), b""
        while kind != b"IEND":
            if end + 12 > len(data):
                raise MalformedError("a PNG is cut short")
            length, kind = struct.unpack_from(">I4s", data, end)
            end += 12 + length
        yield data[start:end]
        start = end
