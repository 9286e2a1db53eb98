"""Which parts of an observation are sets of entities, and which action points at one of them.

A set is a table with a row for each entity, in no particular order. Several leaves with as many
rows may be the columns of one set. Rows that hold no entity are padding.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from canter.errors import CanterError
from canter.policy.arrays import Array, join, namespace
from canter.policy.masks import MASK_KEY
from canter.policy.spaces import Leaf, Leaves, Space, map_leaves, walk

MOST_ROWS = 1024
WHOLE, NO_POINTER = "observation", "none"  # As settings spell them.


class Rows(NamedTuple):
    """A batch of one set, ready for a network."""

    values: Array  # [B, rows, columns], with zeros for padding.
    is_present: Array  # [B, rows]
    links: Array = None  # For a graph's edges: [B, rows, 2], the nodes that each leaves and enters.


@dataclass(frozen=True)
class EntitySet:
    name: str
    leaves: tuple[tuple[int, Leaf], ...]  # Each with its index among the observation's.
    # What is not 0 in a row that holds an entity: another leaf, or one column of this set. With
    # neither, anything in the row.
    marker_leaf: int | None = None
    marker_column: int | None = None
    nodes: int | None = None  # For a graph's edges: the place of its nodes among the sets.
    has_padding: bool = True

    @property
    def rows(self) -> int:
        return self.leaves[0][1].shape[0]

    @property
    def is_packed(self) -> bool:
        """Whether Canter has padded it, as it does a Sequence or a Graph."""
        return self.leaves[0][1].element is not None

    @property
    def indices(self) -> list[int]:
        marker = [] if self.marker_leaf is None else [self.marker_leaf]
        return [*(index for index, _ in self.leaves), *marker]

    @property
    def columns(self) -> int:
        widths = (leaf.size // self.rows * len(values_of(leaf) or [0]) for _, leaf in self.leaves)
        return sum(widths) - 2 * (self.nodes is not None)

    @property
    def zeros(self) -> np.ndarray:
        """A row of zeros, as it is stored: less any offsets."""
        return -np.concatenate(
            [leaf.offsets[0].ravel() for _, leaf in self.leaves], dtype=np.float32
        )

    def read(self, observation: Leaves) -> Rows:
        """From stored leaves with any leading axes. Choices become one-hot."""
        parts, raw = [], []
        for index, leaf in self.leaves:
            raw.append(own := observation[index].reshape(-1, self.rows, leaf.size // self.rows))
            if values := values_of(leaf):
                own = (own[..., None] == np.array(values, np.int32)).reshape(
                    *own.shape[:2], own.shape[2] * len(values)
                )
            parts.append(own.astype(np.float32))
        table, given = join(parts), join([own.astype(np.float32) for own in raw])
        given = given - zeros if (zeros := self.zeros).any() else given
        if not self.has_padding:
            is_present = namespace(table).ones(table.shape[:2], bool)
        elif self.marker_leaf is not None:
            is_present = observation[self.marker_leaf].reshape(-1, self.rows) != 0
        elif self.marker_column is not None:
            is_present = given[..., self.marker_column] != 0
        else:
            is_present = (given != 0).any(axis=-1)
        table = namespace(table).where(is_present[..., None], table, np.float32(0))
        if self.nodes is None:
            return Rows(table, is_present)
        return Rows(table[..., :-2], is_present, table[..., -2:])


def values_of(leaf: Leaf) -> list[int]:
    """Those that a leaf of choices can have. A leaf of numbers has none."""
    return [*range(int(min(leaf.low)), int(max(leaf.high)) + 1)] if leaf.kind == "choice" else []


@dataclass(frozen=True)
class Pointer:
    """A choice whose value i means row i of a set. Any `extras` follow the rows."""

    action: str
    branch: int  # Its place among all choices.
    start: int  # Where its values begin, among those of all choices.
    target: int  # The place of its set.
    rows: int
    extras: int
    choice_values: int  # Of all choices together.


@dataclass(frozen=True)
class SetLayout:
    sets: tuple[EntitySet, ...] = ()
    pointer: Pointer | None = None

    @property
    def indices(self) -> set[int]:
        """Of all the leaves that belong to sets."""
        return {index for own in self.sets for index in own.indices}

    @property
    def pointer_start(self) -> int | None:
        return self.pointer.start if self.pointer else None

    @property
    def pointer_setting(self) -> str:
        """The value of `pointer` that says this, whatever the sizes are."""
        if (pointer := self.pointer) is None:
            return NO_POINTER
        return f"{pointer.action}={self.sets[pointer.target].name}+{pointer.extras}"

    def pointable(self, target: Rows) -> Array:
        """[B, choice_values]: a mask that rules out only the pointer's rows of padding."""
        pointer = self.pointer
        assert pointer
        is_present = target.is_present
        if isinstance(is_present, np.ndarray) and is_present[:, pointer.rows :].any():
            raise CanterError(
                f"The set {self.sets[pointer.target].name} has {is_present.sum(axis=1).max():,} "
                f"entities, and the action can point at only {pointer.rows:,}. Give the action a "
                "value for each entity that there can be, or give --pointer none."
            )
        margins = (0, 0), (pointer.start, pointer.choice_values - pointer.start - pointer.rows)
        return namespace(is_present).pad(
            is_present[:, : pointer.rows], margins, constant_values=True
        )

    def resized(
        self, observations: Space, actions: Space, rows: Sequence[int], pointed: int | None
    ) -> tuple[Space, Space]:
        """The spaces with so many rows in each set, of which the pointer reaches `pointed`."""
        paths = [path for path, _ in walk(observations)]
        sizes = {
            paths[index]: size
            for own, size in zip(self.sets, rows, strict=True)
            for index in own.indices
        }
        more = 0 if self.pointer is None or pointed is None else pointed - self.pointer.rows

        def observed(path: tuple, leaf: Leaf) -> Leaf:
            if path in sizes:
                return _with_shape(leaf, sizes[path], *leaf.shape[1:])
            return _with_shape(leaf, leaf.size + more) if more and path == (MASK_KEY,) else leaf

        def acted(path: tuple, leaf: Leaf) -> Leaf:
            is_it = self.pointer and name_of(path, "action") == self.pointer.action
            return replace(leaf, high=(leaf.high[0] + more,)) if is_it else leaf

        return map_leaves(observed, observations), map_leaves(acted, actions)


NO_SETS = SetLayout()


def _with_shape(leaf: Leaf, *shape: int) -> Leaf:
    if shape == leaf.shape:
        return leaf
    return replace(leaf, shape=shape, low=(min(leaf.low),), high=(max(leaf.high),))


def name_of(path: tuple, whole: str = WHOLE) -> str:
    return ".".join(map(str, path)) or whole


def too_many(name: str, count: int, most: int) -> CanterError:
    return CanterError(
        f"The set {name} has {count:,} rows, and Canter takes at most {most:,}. Show the policy "
        "only the entities that matter most."
    )
