"""Which parts of an observation are sets of entities, and which action points at one of them.

A set is a table with a row for each entity, in no particular order. Several leaves with as many
rows may be the columns of one set. Rows that hold no entity are padding.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from canter.errors import CanterError, suggest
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
        if self.marker_leaf is not None:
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
    def pointer_setting(self) -> str:
        """The value of `pointer` that says this, whatever the sizes are."""
        if (pointer := self.pointer) is None:
            return NO_POINTER
        return f"{pointer.action}={self.sets[pointer.target].name}+{pointer.extras}"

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
    return replace(leaf, shape=shape, low=(min(leaf.low),), high=(max(leaf.high),), offset=())


def name_of(path: tuple, whole: str = WHOLE) -> str:
    return ".".join(map(str, path)) or whole


def find_layout(
    observations: Space,
    actions: Space,
    entities: Sequence[str] | None,
    presence: Sequence[str | int],
    pointer: str,
) -> SetLayout:
    """The last three are the settings of those names."""
    leaves = {name_of(path): (index, leaf) for index, (path, leaf) in enumerate(walk(observations))}
    if entities is not None and not entities and WHOLE not in leaves:
        tables = [name for name, (_, leaf) in leaves.items() if len(leaf.shape) == 2]
        raise CanterError(
            f"The observation is {observations}, so name the parts that are sets, as in --entities "
            f"{(tables or list(leaves))[0]}."
        )
    names = [] if entities is None else list(entities) or [WHOLE]
    if len(presence) not in (0, len(names)):
        raise CanterError(
            f"presence needs one column or key for each set in entities, and has {len(presence)} "
            f"for {len(names)}. Give zeros for a set that is padded with rows of zeros."
        )
    markers = list(map(str, presence)) or ["zeros"] * len(names)
    sets = [_named_set(*pair, leaves) for pair in zip(names, markers, strict=True)]
    for name, (index, leaf) in leaves.items():
        if leaf.element is not None and name not in names:
            nodes = len(sets) - 1 if leaf.holds == "edges" else None  # They come just before.
            sets.append(EntitySet(name, ((index, leaf),), None, 0, nodes))
    own = [index for each in sets for index, _ in each.leaves]
    if len(set(own)) < len(own):
        raise CanterError("entities names a part of the observation twice. Name each once.")
    if large := [each for each in sets if each.rows > MOST_ROWS and each.nodes is None]:
        raise too_many(large[0].name, large[0].rows, MOST_ROWS)
    return SetLayout(tuple(sets), _find_pointer(sets, actions, pointer))


def too_many(name: str, count: int, most: int) -> CanterError:
    way_out = "Show the policy only the entities that matter most."
    return CanterError(
        f"The set {name} has {count:,} rows, and Canter takes at most {most:,}. {way_out}"
    )


def _leaf_named(
    name: str, setting: str, leaves: Mapping[str, tuple[int, Leaf]]
) -> tuple[int, Leaf]:
    if name not in leaves:
        raise CanterError(
            f"{setting} names {name}, but the observation has only {', '.join(leaves)}."
            f"{suggest(name, leaves)}"
        )
    return leaves[name]


def _named_set(name: str, marker: str, leaves: Mapping[str, tuple[int, Leaf]]) -> EntitySet:
    keys = [name] if name in leaves else name.split("+")
    found = EntitySet(name, tuple(_leaf_named(key, "entities", leaves) for key in keys))
    if any(leaf.element is not None or leaf.sensor for _, leaf in found.leaves):
        raise CanterError(f"{name} already says whether it is a set. Leave it out of entities.")
    if len(lengths := {leaf.shape[:1] for _, leaf in found.leaves}) > 1 or () in lengths:
        shapes = " and ".join(str(leaf.shape) for _, leaf in found.leaves)
        raise CanterError(
            f"The set {name} needs a row for each entity along its first axis, but has the shape "
            f"{shapes}. Name a table, or join arrays of one length with +."
        )
    if marker == "zeros":
        return found
    if marker in leaves or not marker.removeprefix("-").isdecimal():
        index, leaf = _leaf_named(marker, "presence", leaves)
        if leaf.shape[:1] != (found.rows,) or leaf.size != found.rows:
            raise CanterError(
                f"presence names {marker}, whose shape is {leaf.shape}. It needs one number for "
                f"each of the {found.rows} rows of {name}."
            )
        return replace(found, marker_leaf=index)
    width = sum(leaf.size // found.rows for _, leaf in found.leaves)
    if not -width <= int(marker) < width:
        raise CanterError(f"presence is {marker}, but the columns of {name} are 0 to {width - 1}.")
    return replace(found, marker_column=int(marker) % width)


def _find_pointer(sets: Sequence[EntitySet], actions: Space, setting: str) -> Pointer | None:
    """`setting` is "auto", "none", or [ACTION=]SET[+EXTRAS]."""
    choices, branch, start = {}, 0, 0
    for path, leaf in walk(actions):
        if leaf.kind == "choice" and not leaf.shape:
            choices[name_of(path, "action")] = branch, start, leaf.counts[0]
        if leaf.kind == "choice":
            branch, start = branch + leaf.size, start + sum(leaf.counts)
    total = start
    targets = {own.name: place for place, own in enumerate(sets) if own.nodes is None}
    if setting.lower() in (NO_POINTER, "off"):
        return None
    if setting.lower() == "auto":
        pairs = [
            f"{action}={name}"
            for action, (*_, count) in choices.items()
            for name, place in targets.items()
            if sets[place].rows == count and not sets[place].is_packed
        ]
        if len(pairs) > 1:
            raise CanterError(
                f"An action may point at a row, as any of {', '.join(pairs)}. Name the pair with "
                "--pointer, or give --pointer none."
            )
        return _find_pointer(sets, actions, pairs[0]) if pairs else None
    action, _, name = setting.rpartition("=")
    base, _, more = name.rpartition("+")
    name, extras = (base, int(more)) if more.isdecimal() and name not in targets else (name, None)
    if name not in targets:
        known = f"The sets are {', '.join(targets)}." if targets else "Name one with --entities."
        raise CanterError(f"pointer names {name}, which is no set of entities. {known}")
    if (action := action or "".join(choices) * (len(choices) == 1)) not in choices:
        known = (
            f"Name one of {', '.join(choices)}, as in ACTION={name}"
            if choices
            else "Give the environment one"
        )
        raise CanterError(f"A pointer is a Discrete action, and the action is {actions}. {known}.")
    target, (branch, start, count) = sets[targets[name]], choices[action]
    extras = (0 if target.is_packed else count - target.rows) if extras is None else extras
    if not (
        0 < count - extras <= target.rows
        if target.is_packed
        else 0 <= extras == count - target.rows
    ):
        way_out = (
            "Raise --max-entities."
            if target.is_packed and count > extras
            else "Give it one value for each row, and then any others."
        )
        raise CanterError(
            f"The pointer has {count} values, which does not suit the {target.rows} rows of "
            f"{name}. {way_out}"
        )
    return Pointer(action, branch, start, targets[name], count - extras, extras, total)
