"""Sensors that send plain floats. Cameras have a module of their own, since they need Pillow."""

import math
from collections.abc import Sequence

from standin.endings import BadReply
from standin.messages import Message, Observation

# Dimension properties.
PLAIN, TRANSLATES, VARIABLE = 1, 2, 4


def one_hot(index: int, size: int) -> list[float]:
    values = [0.0] * size
    values[index] = 1.0
    return values


class VectorSensor:
    """Refills one message, so each agent needs its own, and a reading lasts until the next."""

    def __init__(self, name: str, size: int, *, is_goal: bool = False) -> None:
        self._message = Observation(
            name=name,
            shape=[size],
            dimension_properties=[PLAIN],
            observation_type=int(is_goal),
            float_data={"data": [0.0] * size},
        )
        self._floats = self._message.float_data.data

    def read(self, values: Sequence[float]) -> Message:
        self._floats[:] = values
        return self._message


class BufferSensor:
    """A varying number of entities, padded to full size with rows of zeros."""

    def __init__(self, name: str, entities: int, features: int, capabilities: Message) -> None:
        if not capabilities.variable_length:
            raise BadReply(f"sensor {name!r} needs the variableLengthObservation capability")
        self._name = name
        self._shape = (entities, features)

    def read(self, rows: Sequence[Sequence[float]]) -> Message:
        values = [value for row in rows for value in row]
        padding = [0.0] * (math.prod(self._shape) - len(values))
        return Observation(
            name=self._name,
            shape=self._shape,
            dimension_properties=[VARIABLE, PLAIN],
            float_data={"data": values + padding},
        )
