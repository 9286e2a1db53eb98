"""Reads a pickle as data. Nothing that it names is imported or called.

An object becomes a `Call`: a note of the name, the arguments and the state that would have made it.
"""

import pickletools
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from canter.errors import CanterError

# Patterns of the names that NumPy's arrays, scalars and random generators are saved with.
NUMPY_NAMES = (
    *("numpy.dtype", "numpy.ndarray", "numpy.*core.numeric._frombuffer", "numpy.random.*"),
    *("numpy.*core.multiarray._reconstruct", "numpy.*core.multiarray.scalar", "_codecs.encode"),
)
PERSISTENT = "persistent"  # The name of a reference to data outside the pickle.
_MOST_OPCODES = 1_000_000
_LITERALS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_OWN_ARGUMENT = (
    *("INT", "BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "SHORT_BINUNICODE", "BINUNICODE"),
    *("BINUNICODE8", "SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8"),
)


@dataclass(eq=False, repr=False)
class Call:
    name: str  # Such as "numpy.dtype".
    arguments: tuple = ()
    state: Any = None


class Ordered(dict):
    """An OrderedDict, which may have attributes of its own."""

    state: Any = None


_CONTAINERS: dict[str, Any] = {"collections.OrderedDict": Ordered, "collections.deque": list}


def read_pickle(stream: IO[bytes], allowed: Collection[str], path: Path) -> Any:
    """The next pickle in the stream. `allowed` has patterns of the names that it may use."""
    machine = _Machine((*allowed, *_CONTAINERS), path)
    for opcode, argument, _ in islice(pickletools.genops(stream), _MOST_OPCODES):
        if opcode.name == "STOP":
            return machine.stack.pop()
        machine.step(opcode.name, argument)
    raise ValueError("It is too long.")


def as_array(value: Any) -> np.ndarray:
    """A number, or a NumPy array or scalar, as a pickle holds it."""
    if not isinstance(value, Call):
        return np.array(float(value))
    kind = value.name.rpartition(".")[2]
    if kind == "_reconstruct":
        _, shape, dtype, is_fortran, content = value.state
    elif kind == "_frombuffer":
        content, dtype, shape, order, *axes = value.arguments
        if order == "K":  # Its axes are stored in another order.
            return np.frombuffer(content, as_dtype(dtype)).reshape(shape).transpose(*axes)
        is_fortran = order == "F"
    else:
        (dtype, content), shape, is_fortran = value.arguments, (), False
    if isinstance(content, Call):  # Protocol 2 has no bytes.
        content = content.arguments[0].encode("latin1")
    return np.frombuffer(content, as_dtype(dtype)).reshape(shape, order="F" if is_fortran else "C")


def as_dtype(value: Call) -> np.dtype:
    code, byte_order = value.arguments[0], value.state[1]
    if code[0] not in "biuf" or not code[1:].isdigit():
        raise ValueError("It holds no numbers.")
    return np.dtype(byte_order + code)


class _Machine:
    """The opcodes that protocols 2 to 5 use for plain objects: see the source of pickletools."""

    def __init__(self, allowed: Collection[str], path: Path) -> None:
        self._allowed, self._path = allowed, path
        self.stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def step(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        if opcode in _LITERALS or opcode in _OWN_ARGUMENT:
            stack.append(_LITERALS.get(opcode, argument))
        elif opcode in ("EMPTY_LIST", "EMPTY_SET", "EMPTY_DICT"):  # A set is read as a list.
            stack.append({} if opcode == "EMPTY_DICT" else [])
        elif opcode == "MARK":
            self._marks.append(len(stack))
        elif opcode in ("TUPLE", "TUPLE1", "TUPLE2", "TUPLE3", "FROZENSET"):
            stack.append(tuple(self._take(int(opcode[-1]) if opcode[-1].isdigit() else 0)))
        elif opcode in ("APPEND", "APPENDS", "ADDITEMS"):
            items = self._take(opcode == "APPEND")
            stack[-1].extend(items)
        elif opcode in ("SETITEM", "SETITEMS"):
            items = self._take(2 * (opcode == "SETITEM"))
            if not all(isinstance(key, str | int) for key in items[::2]):
                raise ValueError("Hashing a deep tuple would overflow the stack.")
            stack[-1].update(zip(items[::2], items[1::2], strict=True))
        elif opcode in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
            self._memo[len(self._memo) if argument is None else argument] = stack[-1]
        elif opcode in ("BINGET", "LONG_BINGET"):
            stack.append(self._memo[argument])
        elif opcode in ("GLOBAL", "STACK_GLOBAL"):
            stack.append(self._named(".".join(argument.split() if argument else self._take(2))))
        elif opcode in ("REDUCE", "NEWOBJ"):
            function, arguments = self._take(2)
            empty = _CONTAINERS.get(function.name)
            stack.append(empty() if empty else Call(function.name, arguments))
        elif opcode == "BUILD":
            state = stack.pop()
            stack[-1].state = state
        elif opcode == "BINPERSID":
            stack.append(Call(PERSISTENT, stack.pop()))
        elif opcode not in ("PROTO", "FRAME", "READONLY_BUFFER"):
            raise ValueError(f"It has the opcode {opcode}.")

    def _take(self, count: int) -> list[Any]:
        """So many items, or for 0 all those since the latest mark."""
        start = len(self.stack) - count if count else self._marks.pop()
        items, self.stack[start:] = self.stack[start:], []
        return items

    def _named(self, name: str) -> Call:
        if not any(fnmatchcase(name, pattern) for pattern in self._allowed):
            raise CanterError(
                f"{self._path} names {name[:200]!r}, which is no part of its usual format. "
                "Canter runs no code from a file, so it cannot import this one. Give the file "
                "as the library itself saved it."
            )
        return Call(name)
