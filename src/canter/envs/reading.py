"""How Canter reads an environment, beyond what the environment declares."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np

from canter.envs.results import COST_KEY
from canter.envs.spaces import describe
from canter.policy.architecture import Teams
from canter.policy.packing import USUAL_ROWS, with_room_for
from canter.policy.set_settings import USUAL_SETS, SetSettings
from canter.policy.spaces import ExactLeaf, Leaf, Space, map_leaves, walk


class Reading(NamedTuple):
    ignored: tuple[str, ...] = ()  # Keys to leave out of a Dict observation.
    # The leaves of observations with their paths, if real ones have shown something about any.
    evidence: tuple[tuple[tuple, Leaf], ...] = ()
    teams: Teams = ()  # Empty where they follow from the agents' names.
    separate_policies: bool = False  # Whether each team's agents are a behaviour of their own.
    keeps_info: bool = False  # Whether outcomes carry each step's whole `info`.
    is_exact: bool = False  # Whether observations keep all their digits, for a first look.
    max_entities: int = USUAL_ROWS  # The room in a Sequence or a Graph.
    sets: SetSettings = USUAL_SETS
    reads_costs: bool = False  # Whether outcomes carry at least the cost in each step's `info`.

    @property
    def keeps_any_info(self) -> bool:
        return self.keeps_info or self.reads_costs

    def kept(self, infos: Iterable[Mapping[Any, Any]]) -> np.ndarray:
        """`Outcomes.step_info`. It has copies, since an environment may reuse its dict."""
        if self.keeps_info:
            return np.array([copy.deepcopy(dict(own)) for own in infos], object)
        return np.array(
            [{COST_KEY: own[COST_KEY]} if COST_KEY in own else {} for own in infos], object
        )

    def with_evidence_in(self, spaces: Iterable[Space]) -> "Reading":
        leaves = tuple(pair for space in spaces for pair in walk(space))
        has_any = any(leaf.offset or leaf.is_image is not None for _, leaf in leaves)
        return self._replace(evidence=leaves if has_any else ())

    def describe(self, observation_space: Any) -> Space:
        """A Gymnasium space, in Canter's form."""
        return self.applied_to(describe(observation_space, "observation", self.ignored))

    def applied_to(self, space: Space) -> Space:
        return map_leaves(self._leaf, space)

    def _leaf(self, path: tuple, leaf: Leaf) -> Leaf:
        leaf = leaf if leaf.element is None else with_room_for(leaf, self.max_entities)
        kind = ExactLeaf if self.is_exact and leaf.kind == "box" else Leaf
        leaf = kind(**{field.name: getattr(leaf, field.name) for field in fields(leaf)})
        alike = [own for at, own in self.evidence if at == path and _is_alike(own, leaf)]
        declared = leaf.dtype, leaf.low, leaf.high
        # Another behaviour may have a leaf here too. A held-out task may have other bounds.
        same = [own for own in alike if (own.dtype, own.low, own.high) == declared]
        known = (same or alike or [leaf])[0]
        return replace(leaf, offset=known.offset, is_image=known.is_image)


AS_DECLARED = Reading()


def _is_alike(known: Leaf, leaf: Leaf) -> bool:
    """A set, whose rows share their offsets, may have any number of them."""
    first = 1 if 0 < len(known.offset) < known.size else 0
    return known.shape[first:] == leaf.shape[first:]


def teams_from(setting: Mapping[str, Sequence[str]]) -> Teams:
    return tuple((name, tuple(members)) for name, members in setting.items())
