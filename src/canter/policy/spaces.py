"""Observation and action spaces as plain data, which a saved policy can carry.

A value of any space is handled as its leaves: one array for each Box, Discrete, MultiDiscrete or
MultiBinary in it, in a fixed order.
"""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from canter.errors import CanterError
from canter.policy.arrays import Array

Leaves: TypeAlias = tuple[Array, ...]
# How an environment gives a table's entities: as a tuple of them, as one array for each of their
# leaves, or as a graph's edges and their links.
Holds = Literal["items", "columns", "edges"]


class GraphValue(NamedTuple):
    """The fields of Gymnasium's GraphInstance."""

    nodes: Any
    edges: Any
    edge_links: Any


@dataclass(frozen=True)
class Leaf:
    """An array of numbers ("box") or of choices between `low` and `high`, both included."""

    kind: Literal["box", "choice"]
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]  # One bound for each element, or a single bound for all.
    high: tuple[float, ...]
    # The kind of Unity sensor that it comes from, which says what its axes are. An image has its
    # channels first, and entities are rows.
    sensor: Literal["vector", "goal", "image", "entities"] | None = None
    # The next two come from real observations: see evidence.py.
    # Subtracted from each element before float32 rounds it. The rows of a set share theirs.
    offset: tuple[float, ...] = ()
    is_image: bool | None = None  # None where its shape, dtype and bounds decide.
    # For a table that stands for a Sequence, or for part of a Graph: see packing.py.
    element: "Space | None" = None
    holds: Holds | None = None

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """`low` and `high`, each [size]."""
        low, high = (np.full(self.size, side, np.float64) for side in (self.low, self.high))
        return low, high

    @cached_property
    def counts(self) -> tuple[int, ...]:
        """How many values each choice has."""
        return tuple(int(high - low) + 1 for low, high in zip(*self.bounds, strict=True))

    @cached_property
    def stored_dtype(self) -> np.dtype:
        """The dtype inside Canter: JAX works in 32 bits, and bytes stay bytes."""
        if self.kind == "choice":
            return np.dtype(np.int32)
        return np.dtype(np.uint8 if self.dtype == "uint8" else np.float32)

    @cached_property
    def offsets(self) -> np.ndarray:
        """`offset`, in the leaf's shape."""
        return np.resize(np.array(self.offset or 0, np.float64), self.shape)

    @cached_property
    def is_whole(self) -> bool:
        """Whether it is declared to hold whole numbers."""
        return np.dtype(self.dtype).kind != "f"

    @cached_property
    def is_plain_float(self) -> bool:
        """Whether any float fits it, and is stored with no more than rounding."""
        return not (self.is_whole or self.offset) and self.stored_dtype == np.float32

    def __str__(self) -> str:
        if self.element is not None:
            return f"Sequence({self.element})"
        if self.kind == "box":
            return f"Box({_spell(self.low)}, {_spell(self.high)}, {self.shape})"
        if self.shape:
            return f"MultiDiscrete({list(self.counts)})"
        return f"Discrete({self.counts[0]}{f', start={self.low[0]:g}' if self.low[0] else ''})"


class ExactLeaf(Leaf):
    """A Box that is stored with all its digits, to find what float32 would lose."""

    @cached_property
    def stored_dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if self.dtype == "uint8" else np.float64)


def _spell(bound: tuple[float, ...]) -> str:
    numbers = ", ".join(f"{value:g}" for value in bound[:8]) + (", ..." if bound[8:] else "")
    return f"[{numbers}]" if len(bound) > 1 else numbers


@dataclass(frozen=True)
class Group:
    """A Dict with its keys in sorted order, a Tuple with its positions as keys, or a Graph's nodes
    and edges."""

    kind: Literal["dict", "tuple", "graph"]
    keys: tuple[str | int, ...]
    parts: tuple["Leaf | Group", ...]
    ignored: tuple[str, ...] = ()  # The environment's other keys, which Canter never reads.

    def __str__(self) -> str:
        parts = (f"{key}: {part}" for key, part in zip(self.keys, self.parts, strict=True))
        return f"{self.kind.title()}({', '.join(parts)})"


Space: TypeAlias = Leaf | Group


def walk(space: Space, path: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple, Leaf]]:
    """Each leaf, with the keys that lead to it."""
    if isinstance(space, Leaf):
        yield path, space
    else:
        for key, part in zip(space.keys, space.parts, strict=True):
            yield from walk(part, (*path, key))


def map_leaves(function: Callable[[tuple, Leaf], Leaf], space: Space, path: tuple = ()) -> Space:
    """The space with each leaf replaced by `function(path, leaf)`."""
    if isinstance(space, Leaf):
        return function(path, space)
    pairs = zip(space.keys, space.parts, strict=True)
    return replace(
        space, parts=tuple(map_leaves(function, part, (*path, key)) for key, part in pairs)
    )


def keys_of(space: Space) -> list[str]:
    """The keys of a Dict, as settings spell them. Any other space has none."""
    return list(map(str, space.keys)) if isinstance(space, Group) and space.kind == "dict" else []


def without(space: Space, keys: Collection[str]) -> Space:
    """The space less these keys, if it is a Dict."""
    if isinstance(space, Leaf) or space.kind != "dict":
        return space
    pairs = zip(space.keys, space.parts, strict=True)
    kept = {key: part for key, part in pairs if str(key) not in keys}
    return replace(space, keys=tuple(kept), parts=tuple(kept.values()))


def leaves_under(space: Space, keys: Collection[str]) -> list[int]:
    """The indices of the leaves that `without` leaves out."""
    kept = dict(walk(without(space, keys)))
    return [index for index, (path, _) in enumerate(walk(space)) if path not in kept]


def field_name(path: tuple, role: str = "observation") -> str:
    return role + "".join(f"[{key!r}]" for key in path)


def leaves_of(space: Space) -> tuple[Leaf, ...]:
    return tuple(leaf for _, leaf in walk(space))


def split(space: Space, value: Any, name: str = "observation", is_batch: bool = False) -> list[Any]:
    """The leaves of a value, or of a batch that has the space's nesting on the outside."""
    if isinstance(space, Leaf):
        return [value]
    if space.kind == "graph" and is_batch:  # A batch of graphs is a tuple of them.
        return list(zip(*(split(space, own, name) for own in value), strict=True))
    if space.kind == "graph":
        try:
            nodes = value[0]
            while isinstance(nodes, dict) or (isinstance(nodes, tuple) and _has_parts(space)):
                nodes = next(iter(nodes.values() if isinstance(nodes, dict) else nodes))
            return [value[0], (value[1], value[2], len(nodes))]
        except (LookupError, TypeError):
            raise CanterError(f"The {name} is no GraphInstance, which {space} requires.") from None
    leaves = []
    for key, part in zip(space.keys, space.parts, strict=True):
        try:
            item = value[key]
        except (LookupError, TypeError, ValueError):
            raise CanterError(f"The {name} has no [{key!r}], which {space} requires.") from None
        leaves += split(part, item, f"{name}[{key!r}]", is_batch)
    return leaves


def _has_parts(graph: Group) -> bool:
    """Whether each of its nodes is a Dict or a Tuple."""
    return isinstance(leaves_of(graph)[0].element, Group)


def assemble(space: Space, leaves: Iterator[Any]) -> Any:
    """The inverse of `split`."""
    if isinstance(space, Leaf):
        return next(leaves)
    parts = [assemble(part, leaves) for part in space.parts]
    if space.kind == "graph":
        return GraphValue(parts[0], *parts[1][:2])
    return dict(zip(space.keys, parts, strict=True)) if space.kind == "dict" else tuple(parts)


def unstack(space: Space, leaves: Leaves) -> list[Any]:
    """One action for each row of a batch."""
    if isinstance(space, Group):
        columns = map(unstack, leaves_of(space), ((leaf,) for leaf in leaves))
        return [assemble(space, iter(row)) for row in zip(*columns, strict=True)]
    (batch,) = leaves
    if space.kind == "choice" and not space.shape:
        return batch.tolist()
    return [batch[row, ...] for row in range(len(batch))]


def space_from_data(data: dict[str, Any]) -> Space:
    """The inverse of `dataclasses.asdict`."""
    if data["kind"] in ("dict", "tuple", "graph"):
        parts = tuple(map(space_from_data, data["parts"]))
        return Group(data["kind"], tuple(data["keys"]), parts, tuple(data.get("ignored", ())))
    shape, low, high = (tuple(data[key]) for key in ("shape", "low", "high"))
    found = data.get("sensor"), tuple(data.get("offset", ())), data.get("is_image")
    element = space_from_data(data["element"]) if data.get("element") else None
    return Leaf(data["kind"], shape, data["dtype"], low, high, *found, element, data.get("holds"))
