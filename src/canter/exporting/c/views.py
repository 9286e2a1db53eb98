"""Tensors as views of C arrays, and the loops that run over them."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from canter.exporting.c.source import braced, literal


class View(NamedTuple):
    array: str | float  # The name of an array, or a number that every element has.
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    start: str = ""  # Terms that are added to each index, each ending in " + ".

    @classmethod
    def of(cls, array: str | float, shape: Sequence[int]) -> "View":
        strides = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(array, tuple(shape), tuple(strides))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        pairs = zip(self.shape, self.strides, View.of("", self.shape).strides, strict=True)
        return isinstance(self.array, str) and all(n == 1 or a == b for n, a, b in pairs)

    @property
    def first(self) -> str:
        """Its first element."""
        if not isinstance(self.array, str):
            return f"({literal(self.array)})" if self.array < 0 else literal(self.array)
        return f"{self.array}[{self.start.removesuffix(' + ') or 0}]"

    @property
    def pointer(self) -> str:
        return f"{self.array} + {self.start}".removesuffix(" + ")

    def reshaped(self, shape: Sequence[int]) -> "View":
        """It must be contiguous."""
        return View.of(self.array, shape)._replace(start=self.start)

    def sliced(self, axis: int, start: int, stop: int) -> "View":
        shape = (*self.shape[:axis], stop - start, *self.shape[axis + 1 :])
        moved = f"{start * self.strides[axis]} + " if start else ""
        return self._replace(shape=shape, start=self.start + moved)

    def transposed(self, order: Sequence[int]) -> "View":
        shape, strides = (tuple(own[axis] for axis in order) for own in self[1:3])
        return self._replace(shape=shape, strides=strides)

    def at(self, axis: int, index: str) -> "View":
        """With that axis fixed at a C expression, and so of size 1."""
        if self.shape[axis] == 1:
            return self
        term = index if self.strides[axis] == 1 else f"{self.strides[axis]} * {index}"
        return self.sliced(axis, 0, 1)._replace(start=f"{self.start}{term} + ")

    def broadcast(self, shape: Sequence[int]) -> "View":
        kept = (stride * (n > 1) for n, stride in zip(self.shape, self.strides, strict=True))
        strides = (0,) * (len(shape) - len(self.shape)) + tuple(kept)
        return self._replace(shape=tuple(shape), strides=strides)


def repeated(index: str, count: int, lines: list[str]) -> list[str]:
    head = f"for (size_t {index} = 0; {index} < {count}; {index}++)"
    return [f"{head} {lines[0]}"] if len(lines) == 1 else braced(head, lines)


def for_each(views: Sequence[View], body: Callable[..., list[str]]) -> list[str]:
    """Loops over the first view's shape. `body` is given each view, fixed at one element."""
    views = _merged([view.broadcast(views[0].shape) for view in views])
    shape = views[0].shape
    names = [f"i{axis}" if len(shape) > 1 else "i" for axis in range(len(shape))]
    for axis, name in enumerate(names):
        views = [view.at(axis, name) if view.strides[axis] else view for view in views]
    lines = body(*views)
    for name, count in reversed(list(zip(names, shape, strict=True))):
        lines = repeated(name, count, lines)
    return lines if shape or len(lines) == 1 else braced("", lines)


def assigned(target: View, expression: str, *sources: View) -> list[str]:
    """`expression` has {0}, {1} and so on, for an element of each source."""

    def body(out: View, *given: View) -> list[str]:
        return [f"{out.first} = {expression.format(*(own.first for own in given))};"]

    return for_each([target, *sources], body)


def _merged(views: list[View]) -> list[View]:
    """With as few axes as will do, since compilers vectorise only the innermost loop."""
    axes: list[tuple[int, list[int]]] = []
    for axis, count in enumerate(views[0].shape):
        strides = [view.strides[axis] for view in views]
        if axes and axes[-1][1] == [count * stride for stride in strides]:
            axes[-1] = axes[-1][0] * count, strides
        elif count > 1:
            axes.append((count, strides))
    shape = tuple(count for count, _ in axes)
    return [
        view._replace(shape=shape, strides=tuple(strides[place] for _, strides in axes))
        for place, view in enumerate(views)
    ]
