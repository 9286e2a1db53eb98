"""From the settings `entities`, `presence` and `pointer` to the layout of a policy's sets."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from canter.errors import CanterError, suggest
from canter.policy.sets import (
    MOST_ROWS,
    NO_POINTER,
    WHOLE,
    EntitySet,
    Pointer,
    SetLayout,
    name_of,
    too_many,
    values_of,
)
from canter.policy.spaces import Leaf, Space, walk

ZEROS, NO_PADDING = "zeros", "none"  # Values of `presence`.


class SetSettings(NamedTuple):
    entities: Sequence[str] | None = None
    presence: Sequence[str | int] = ()
    pointer: str = "auto"

    @classmethod
    def of(cls, owner: Any) -> "SetSettings":
        """From an algorithm's settings or an architecture."""
        return cls(owner.entities, owner.presence, owner.pointer)

    def layout(self, observations: Space, actions: Space | None = None) -> SetLayout:
        """Without `actions`, it has no pointer."""
        sets = _find_sets(observations, self.entities, self.presence)
        return SetLayout(
            sets, None if actions is None else _find_pointer(sets, actions, self.pointer)
        )


USUAL_SETS = SetSettings()


def _find_sets(
    observations: Space, entities: Sequence[str] | None, presence: Sequence[str | int]
) -> tuple[EntitySet, ...]:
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
    markers: list[Any] = list(map(str, presence)) or [None] * len(names)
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
    return tuple(sets)


def _leaf_named(
    name: str, setting: str, leaves: Mapping[str, tuple[int, Leaf]]
) -> tuple[int, Leaf]:
    if name not in leaves:
        raise CanterError(
            f"{setting} names {name}, but the observation has only {', '.join(leaves)}."
            f"{suggest(name, leaves)}"
        )
    return leaves[name]


def _named_set(name: str, marker: str | None, leaves: Mapping[str, tuple[int, Leaf]]) -> EntitySet:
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
    if marker is None and all(0 in values_of(leaf) for _, leaf in found.leaves):
        raise CanterError(
            f"The set {name} has only choices, so a row of zeros may be an entity or padding. Say "
            f"which, with --presence {NO_PADDING} or --presence {ZEROS}."
        )
    if marker in (None, ZEROS):
        return found
    assert marker is not None
    if marker == NO_PADDING and marker not in leaves:
        return replace(found, has_padding=False)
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
    if not action and len(choices) == 1:
        (action,) = choices
    if action not in choices:
        known = (
            f"Name one of {', '.join(choices)}, as in ACTION={name}"
            if choices
            else "Give the environment one"
        )
        raise CanterError(f"A pointer is a Discrete action, and the action is {actions}. {known}.")
    target, (branch, start, count) = sets[targets[name]], choices[action]
    extras = (0 if target.is_packed else count - target.rows) if extras is None else extras
    pointed = count - extras  # Canter's own padding may have more rows than the pointer reaches.
    fits = 0 < pointed <= target.rows if target.is_packed else pointed == target.rows
    if not fits or extras < 0:
        way_out = (
            "Raise --max-entities."
            if target.is_packed and count > extras
            else "Give it one value for each row, and then any others."
        )
        raise CanterError(
            f"The pointer has {count} values, which does not suit the {target.rows} rows of "
            f"{name}. {way_out}"
        )
    return Pointer(action, branch, start, targets[name], pointed, extras, total)
