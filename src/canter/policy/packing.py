"""A Sequence or a Graph as tables of a fixed size, which is how Canter stores them.

A table's first column is 1 for each entity, and 0 for padding. The entity's numbers follow, with
its choices one-hot. An edge ends in the indices of the two nodes that it joins.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import cache
from typing import Any

import numpy as np

from canter.errors import CanterError
from canter.policy.sets import MOST_ROWS, EntitySet
from canter.policy.spaces import (
    ExactLeaf,
    Holds,
    Leaf,
    Leaves,
    Space,
    assemble,
    field_name,
    leaves_of,
    map_leaves,
)

USUAL_ROWS = 64
EDGES_FOR_EACH_NODE = 8
NO_FEATURES = Leaf("box", (0,), "float32", (0.0,), (0.0,))  # Of edges that have no space.


def table_for(element: Space, holds: Holds, rows: int = USUAL_ROWS) -> Leaf:
    widths = (
        sum(leaf.counts) if leaf.kind == "choice" else leaf.size for leaf in leaves_of(element)
    )
    columns = 1 + sum(widths) + 2 * (holds == "edges")
    table = Leaf(
        "box", (0, columns), "float32", (-math.inf,), (math.inf,), element=element, holds=holds
    )
    return with_room_for(table, rows)


def with_room_for(table: Leaf, rows: int) -> Leaf:
    """For a graph's edges, `rows` counts its nodes."""
    rows *= EDGES_FOR_EACH_NODE if table.holds == "edges" else 1
    return replace(table, shape=(rows, table.shape[1]))


def room_in(entities: EntitySet, count: int) -> int:
    """The rows that a set needs for so many entities. For a graph's edges, those are its nodes."""
    return count * (1 if entities.nodes is None else EDGES_FOR_EACH_NODE)


def with_rows(tables: np.ndarray, rows: int | None = None) -> np.ndarray:
    """A batch of tables, padded or trimmed to so many rows, or else to as few as hold them all."""
    needed = int(np.max((tables[..., 0] != 0) * np.arange(1, tables.shape[1] + 1), initial=1))
    if rows is not None and needed > rows:
        raise CanterError(f"A set has {needed:,} entities. Give a higher --max-entities.")
    return np.pad(
        tables[:, :needed], ((0, 0), (0, (rows or needed) - min(needed, tables.shape[1])), (0, 0))
    )


def length_of(table: Leaf, value: Any) -> int:
    """How many entities one raw value has."""
    if table.holds == "edges":
        return 0 if value[1] is None else len(value[1])
    element = table.element
    while table.holds == "columns" and not isinstance(element, Leaf | None):
        value, element = value[element.keys[0]], element.parts[0]
    return len(value)


def pack(path: tuple, table: Leaf, value: Any, read: Callable[[Space, Any], Leaves]) -> np.ndarray:
    """[rows, columns]. `read` turns a value that holds several elements into their leaves."""
    assert table.element is not None
    try:
        count = length_of(table, value)
    except (TypeError, LookupError):
        raise CanterError(
            f"An {field_name(path)} is {value!r:.80}, where its space has a sequence."
        ) from None
    if count > table.shape[0]:
        raise _too_many(path, table, count)
    if table.holds == "edges":
        _check_links(path, *value)
    packed = np.zeros(table.shape)
    if not count:
        return packed
    features, links = (value[0], [value[1]]) if table.holds == "edges" else (value, [])
    leaves = () if table.element == NO_FEATURES else read(_exact(table.element), features)
    if any(len(own) != count for own in leaves):
        raise CanterError(
            f"An {field_name(path)} has {count} links, but features for {len(leaves[0])}."
        )
    columns = map(_as_columns, leaves_of(table.element), leaves)
    packed[:count] = np.hstack([np.ones((count, 1)), *columns, *links])
    return packed


def _too_many(path: tuple, table: Leaf, count: int) -> CanterError:
    things, room, way_out = "entities", table.shape[0], "Give a higher --max-entities."
    for_each = EDGES_FOR_EACH_NODE if table.holds == "edges" else 1
    if table.holds == "edges":
        things, way_out = "edges", f"{way_out} There is room for {for_each} times as many edges."
    if count > MOST_ROWS * for_each:
        room, way_out = MOST_ROWS * for_each, "Show the policy only those that matter most."
    return CanterError(
        f"An {field_name(path)} has {count:,} {things}, and there is room for {room:,}. {way_out}"
    )


def _check_links(path: tuple, features: Any, links: Any, nodes: int) -> None:
    is_missing = links is None and features is not None and np.size(features)
    if is_missing or (links is not None and np.size(links) and np.shape(links)[1:] != (2,)):
        raise CanterError(
            f"An {field_name(path)} needs edge_links with a row of two nodes for each edge, and "
            f"has {'none' if links is None else f'the shape {np.shape(links)}'}."
        )
    if links is not None and (is_outside := ~np.isin(links, np.arange(nodes))).any():
        raise CanterError(
            f"An {field_name(path)} links to the node {np.asarray(links)[is_outside][0]}, but the "
            f"graph has {nodes} nodes, which count from 0."
        )


@cache
def _exact(element: Space) -> Space:
    """Its numbers keep their digits until the table's offsets are taken off."""
    return map_leaves(
        lambda _, leaf: ExactLeaf(**asdict(leaf)) if leaf.kind == "box" else leaf, element
    )


def _as_columns(leaf: Leaf, values: np.ndarray) -> np.ndarray:
    flat = values.reshape(len(values), -1)
    if leaf.kind != "choice":
        return flat
    if ((flat < leaf.bounds[0]) | (flat > leaf.bounds[1])).any():
        raise CanterError(f"An entity holds {flat.ravel()[:8]}, which is not in {leaf}.")
    places = (flat - leaf.bounds[0]).T
    return np.hstack(
        [own[:, None] == np.arange(count) for own, count in zip(places, leaf.counts, strict=True)]
    )


def entities_in(table: Leaf, tables: np.ndarray) -> Leaves:
    """The leaves of all the entities in these tables, as one batch."""
    assert table.element is not None
    return tuple(_from_columns(table.element, tables[tables[..., 0] != 0][:, 1:]))


def unpack(table: Leaf, packed: np.ndarray) -> Any:
    """The inverse of `pack`."""
    assert table.element is not None
    rows = packed[packed[:, 0] != 0, 1:]
    leaves = list(_from_columns(table.element, rows))
    if table.holds == "items":
        return tuple(
            assemble(table.element, (leaf[row] for leaf in leaves)) for row in range(len(rows))
        )
    features = assemble(table.element, iter(leaves))
    if table.holds != "edges":
        return features
    return None if table.element == NO_FEATURES else features, rows[:, -2:].astype(np.int64)


def _from_columns(element: Space, rows: np.ndarray) -> Iterator[np.ndarray]:
    for leaf in leaves_of(element):
        if leaf.kind == "choice":
            *parts, rows = np.split(rows, np.cumsum(leaf.counts), axis=1)
            own = np.stack([part.argmax(axis=1) for part in parts], axis=1) + leaf.bounds[0]
        else:
            own, rows = np.split(rows, [leaf.size], axis=1)
        yield own.astype(leaf.dtype).reshape(len(own), *leaf.shape)
