import math
import struct
import time

import pytest
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import masked_crc32c
from tensorboardX.summary import text

from canter.runs.tensorboard import opening_record, summary_record


def read(record):
    """By tensorboardX's own checksum and parser."""
    length, length_checksum = struct.unpack("<QI", record[:12])
    content, (checksum,) = record[12:-4], struct.unpack("<I", record[-4:])
    assert length == len(content)
    assert (length_checksum, checksum) == (masked_crc32c(record[:8]), masked_crc32c(content))
    return Event.FromString(content)


def test_a_file_opens_with_its_version_and_the_time():
    before, event = time.time(), read(opening_record())
    assert event.file_version == "brain.Event:2" and before <= event.wall_time <= time.time()


@pytest.mark.parametrize("step", [0, 127, 128, 2**40])
def test_scalars_read_back_beside_another_summary(step):
    scalars = {"zero": 0.0, "größe/" * 40: -1.5, "huge": 1e300}
    event = read(summary_record(step, scalars, text("note", "hello").SerializeToString()))
    *values, note = event.summary.value
    assert event.step == step
    assert {value.tag: value.simple_value for value in values} == scalars | {"huge": math.inf}
    assert note.tensor.string_val == [b"hello"]
