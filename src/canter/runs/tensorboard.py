"""The records of a TensorBoard event file.

TensorBoard's writers always start a new file, which a resumed run cannot cut back. They also import
PyTorch and cloud clients where those are installed, which takes seconds. So the few fields that
every run needs are encoded here, by their numbers in event.proto and summary.proto.
"""

import ctypes
import struct
import time
from collections.abc import Mapping

import google_crc32c

_VARINT, _FIXED_64, _DELIMITED, _FIXED_32 = 0, 1, 2, 5  # Protocol Buffers' wire types.


def opening_record() -> bytes:
    return _record(_delimited(3, b"brain.Event:2"))  # Event.file_version


def summary_record(step: int, scalars: Mapping[str, float], more: bytes = b"") -> bytes:
    """`more` is an encoded Summary to add. Protocol Buffers merges concatenated messages."""
    values = b"".join(_delimited(1, _scalar(tag, value)) for tag, value in scalars.items())
    return _record(_key(2, _VARINT) + _varint(step) + _delimited(5, values + more))


def whole_records(content: bytes) -> bytes:
    """Return the records before the first damaged one, which is where TensorBoard stops."""
    start = 0
    while len(length := content[start : start + 8]) == 8:
        end = start + 12 + struct.unpack("<Q", length)[0]
        checksums = content[start + 8 : start + 12], content[end : end + 4]
        if checksums != (_checksum(length), _checksum(content[start + 12 : end])):
            break
        start = end + 4
    return content[:start]


def _scalar(tag: str, value: float) -> bytes:
    """Summary.Value, with its tag and simple_value."""
    single = ctypes.c_float(value).value  # Infinite if too large, where `pack` would raise.
    name = tag.encode(errors="backslashreplace")
    return _delimited(1, name) + _key(2, _FIXED_32) + struct.pack("<f", single)


def _record(fields: bytes) -> bytes:
    """TFRecord: a length and an Event, each followed by its checksum."""
    event = _key(1, _FIXED_64) + struct.pack("<d", time.time()) + fields  # Event.wall_time
    return b"".join(part + _checksum(part) for part in (struct.pack("<Q", len(event)), event))


def _checksum(content: bytes) -> bytes:
    """CRC-32C, rotated and offset as TFRecord masks it."""
    crc = google_crc32c.value(content)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def _delimited(number: int, content: bytes) -> bytes:
    return _key(number, _DELIMITED) + _varint(len(content)) + content


def _key(number: int, wire_type: int) -> bytes:
    return _varint(number << 3 | wire_type)


def _varint(value: int) -> bytes:
    """Seven bits to a byte, lowest first. The top bit says that more follow."""
    return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + _varint(value // 128)
