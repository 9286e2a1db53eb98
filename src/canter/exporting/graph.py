"""A computation as a plain list of operations, which the writers of ONNX and of C both read.

Operators have ONNX's names and meanings, except for `Otherwise`, which `optional_input` adds, and
those that c/body.py lists. A tensor's first axis is the batch.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


def floats(*values: float) -> np.ndarray:
    return np.array(values, np.float32)


class Operation(NamedTuple):
    operator: str
    inputs: tuple[str, ...]
    output: str
    attributes: dict[str, Any]


class Port(NamedTuple):
    name: str
    tensor: str
    dtype: np.dtype
    shape: tuple[int | str | None, ...]  # None for the batch, and a name for another free size.
    is_optional: bool = False


class Graph:
    """Tensors are passed by name. Any other value given as an input becomes a constant."""

    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self.constants: dict[str, np.ndarray] = {}
        self.inputs: list[Port] = []
        self.outputs: list[Port] = []
        self.metadata: dict[str, str] = {}

    def input(self, name: str, shape: Sequence[int | str], dtype: Any = np.float32) -> str:
        name = self._unused(name)
        self.inputs.append(Port(name, name, np.dtype(dtype), (None, *shape)))
        return name

    def optional_input(self, name: str, shape: Sequence[int | str], default: Any) -> str:
        """The input if it is given, and otherwise `default`."""
        self.inputs.append(Port(name, name, np.dtype(np.float32), (None, *shape), True))
        return self.apply("Otherwise", name, default)

    def output(self, name: str, tensor: str, dtype: Any, shape: Sequence[int | str]) -> None:
        self.outputs.append(Port(self._unused(name), tensor, np.dtype(dtype), (None, *shape)))

    def constant_output(self, name: str, value: np.ndarray) -> None:
        self.outputs.append(Port(name, self.constant(value), value.dtype, value.shape))

    def constant(self, value: Any) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants[name] = np.asarray(value)
        return name

    def apply(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        name = f"{operator}_{len(self.operations)}"
        names = tuple(item if isinstance(item, str) else self.constant(item) for item in inputs)
        self.operations.append(Operation(operator, names, name, attributes))
        return name

    def reshape(self, tensor: str, *shape: int) -> str:
        """`shape` is without the batch axis."""
        return self.apply("Reshape", tensor, np.array([-1, *shape], np.int64))

    def columns(self, tensor: str, columns: slice) -> str:
        return self.apply("Slice", tensor, starts=[columns.start], ends=[columns.stop], axes=[1])

    def join(self, tensors: Sequence[str]) -> str:
        return tensors[0] if len(tensors) == 1 else self.apply("Concat", *tensors, axis=1)

    def cast(self, tensor: str, dtype: Any) -> str:
        return self.apply("Cast", tensor, to=np.dtype(dtype))

    def clip(self, tensor: str, low: Any, high: Any) -> str:
        return self.apply("Clip", tensor, low, high)

    def finite(self, tensor: str, limit: float) -> str:
        """The tensor within ±limit, with 0 for NaN."""
        known = self.apply("Where", self.apply("IsNaN", tensor), floats(0), tensor)
        return self.clip(known, floats(-limit), floats(limit))

    def total(self, tensor: str, axis: int) -> str:
        """The sum over an axis, which is kept."""
        return self.apply("ReduceSum", tensor, axes=[axis])

    def standardized(self, tensor: str, axis: int, epsilon: float) -> str:
        """With a mean of 0 and a deviation of 1 along an axis."""
        apply = self.apply
        centered = apply("Sub", tensor, apply("ReduceMean", tensor, axes=[axis]))
        variance = apply("ReduceMean", apply("Mul", centered, centered), axes=[axis])
        return apply("Div", centered, apply("Sqrt", apply("Add", variance, floats(epsilon))))

    def positions(self, like: str) -> str:
        """0, 1, 2 and so on along axis 1, in the shape of a tensor that is finite."""
        ones = self.apply("Add", self.apply("Mul", like, floats(0)), floats(1))
        return self.apply("Sub", self.apply("CumSum", ones, np.array(1, np.int64)), ones)

    def _unused(self, name: str) -> str:
        while name in [port.name for port in (*self.inputs, *self.outputs)]:
            name += "_"  # The keys "a.b" and "a", "b" would otherwise give the same name.
        return name
