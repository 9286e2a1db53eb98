"""Between an environment's spaces and those of a policy that learned from logs.

The logs' spaces have other bounds, and may be nested otherwise. Numbers are matched in order, or by
name where an environment's Dict has the columns' names for keys.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from canter.envs.contract import Behavior
from canter.errors import CanterError
from canter.policy.actions import ActionWriter
from canter.policy.batching import as_given, read_batch
from canter.policy.columns import Column, Columns, as_codes, as_numbers, folded
from canter.policy.spaces import Group, Leaves, Space, assemble, leaves_of, walk


@dataclass(frozen=True)
class Side:
    """The observations, or the actions. Values are in their own units, with no offset taken off."""

    role: str
    logged: Space
    columns: Sequence[Column]
    real: Space

    def check(self) -> None:
        sizes = [sum(leaf.size for leaf in leaves_of(space)) for space in (self.logged, self.real)]
        if worded := [column.name for column in self.columns if column.has_words]:
            raise CanterError(
                f"The column {worded[0]} has words, and nothing says which of the environment's "
                "numbers each stands for. Put those numbers in the table."
            )
        if sizes[0] != sizes[1]:
            names = f" ({', '.join(own.name for own in self.columns)})" * bool(self.columns)
            raise CanterError(
                f"The logs' {self.role} has {sizes[0]} numbers{names}, and the environment's has "
                f"{sizes[1]}: {self.real}. They must be the same numbers, in the same order."
            )

    @property
    def order(self) -> list[int]:
        """For each of the environment's numbers, its place among the logs'."""
        names = [folded(column.name) for column in self.columns]
        keys = [folded(path[-1]) for path, leaf in walk(self.real) if path and leaf.size == 1]
        if names and sorted(names) == sorted(keys):
            return list(map(names.index, keys))
        # Gymnasium sorts a Dict's keys, so their order is not the one that the user typed.
        is_by_name = isinstance(self.real, Group) and self.real.kind == "dict" and len(keys) > 1
        if names and (is_by_name or set(names) & set(keys)):
            raise CanterError(
                f"The columns {', '.join(names)} are not the keys of {self.real}, so nothing says "
                "which is which. Name them all alike."
            )
        return list(range(sum(leaf.size for leaf in leaves_of(self.real))))

    def to_real(self, logged: Leaves) -> Leaves:
        if self._is_alike:
            return logged
        return _cut(self.real, _flat(as_numbers(self.columns, logged))[:, self.order])

    def to_logged(self, real: Leaves) -> Leaves:
        if self._is_alike:
            return real
        return as_codes(self.columns, _cut(self.logged, _flat(real)[:, np.argsort(self.order)]))

    @property
    def _is_alike(self) -> bool:
        shapes = (
            [(path, leaf.shape) for path, leaf in walk(own)] for own in (self.logged, self.real)
        )
        return not self.columns and next(shapes) == next(shapes)


class Translation:
    def __init__(self, logged: Behavior, columns: Columns, real: Behavior) -> None:
        self._logged, self._real, self._reader = logged, real, real.reader()
        self.observations = Side(
            "observation", logged.observation_space, columns.observations, real.observation_space
        )
        self.actions = Side("action", logged.action_space, columns.actions, real.action_space)
        self.observations.check()
        self.actions.check()
        self._check_actions()

    def observation(self, stored: Leaves) -> Leaves:
        """From what the environment gave, as it is stored, to what the policy acts on."""
        pairs = zip(leaves_of(self._real.observation_space), stored, strict=False)
        raw = self.observations.to_logged(tuple(as_given(leaf, values) for leaf, values in pairs))
        space, mask = self._logged.observation_space, self._reader.mask(stored)
        leaves = read_batch(space, assemble(space, iter(raw)))
        return leaves if mask is None else (*leaves, mask[:, self.mask_places])

    def action(self, logged: Leaves) -> Leaves:
        """A valid action of the environment's."""
        pairs = zip(leaves_of(self._real.action_space), self.actions.to_real(logged), strict=True)
        return tuple(
            np.clip(
                values.round() if leaf.is_whole else values,
                *(side.reshape(leaf.shape) for side in leaf.bounds),
            ).astype(leaf.dtype)
            for leaf, values in pairs
        )

    @property
    def mask_places(self) -> list[int]:
        """For each value of each of the policy's choices, its place in the environment's mask."""
        real, places = ActionWriter(self._real.action_space), []
        is_choice, low, _ = self._real_elements()
        starts = dict(zip(np.flatnonzero(is_choice), np.cumsum([0, *real.branches]), strict=False))
        for element, values in zip(
            np.argsort(self.actions.order), self._logged_values(), strict=True
        ):
            places += [
                int(starts[element] + own - low[element]) for own in values if element in starts
            ]
        return places

    def _real_elements(self) -> tuple[np.ndarray, ...]:
        leaves = leaves_of(self._real.action_space)
        parts = [(np.full(leaf.size, leaf.kind == "choice"), *leaf.bounds) for leaf in leaves]
        return tuple(map(np.concatenate, zip(*parts, strict=True)))

    def _logged_values(self) -> list[Sequence[float]]:
        """For each of the policy's numbers: a choice's values. An amount has none."""
        if columns := self.actions.columns:
            return [column.labels for column in columns]
        return [
            range(int(low), int(high) + 1) if leaf.kind == "choice" else ()
            for leaf in leaves_of(self._logged.action_space)
            for low, high in zip(*leaf.bounds, strict=True)
        ]

    def _check_actions(self) -> None:
        """Logged amounts may pass their bounds a little, as noise does."""
        bounds = np.hstack([leaf.bounds for leaf in leaves_of(self._logged.action_space)])
        for (is_choice, low, high), place in zip(
            zip(*self._real_elements(), strict=True), self.actions.order, strict=True
        ):
            values = self._logged_values()[place]
            least, most = (min(values), max(values)) if values else bounds[:, place]
            name = self.actions.columns[place].name if self.actions.columns else "action"
            if is_choice and not (values and all(float(own).is_integer() for own in values)):
                raise CanterError(
                    f"The logs' {name} is an amount, and the environment's is a choice. Give whole "
                    "numbers, and name the column in --choices."
                )
            room = 0 if is_choice else (high - low) / 2
            if least < low - room or most > high + room:
                raise CanterError(
                    f"The logs' {name} runs from {least:g} to {most:g}, and the environment's from "
                    f"{low:g} to {high:g}. Give both in the same units."
                )


def _flat(leaves: Leaves) -> np.ndarray:
    return np.hstack([leaf.reshape(len(leaf), -1) for leaf in leaves], dtype=np.float64)


def _cut(space: Space, flat: np.ndarray) -> Leaves:
    leaves = leaves_of(space)
    parts = np.split(flat, np.cumsum([leaf.size for leaf in leaves])[:-1], axis=1)
    return tuple(part.reshape(-1, *leaf.shape) for part, leaf in zip(parts, leaves, strict=True))
