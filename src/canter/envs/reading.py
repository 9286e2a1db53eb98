"""How Canter reads an environment, beyond what the environment declares."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from canter.envs.gymnasium_spaces import describe
from canter.policy.architecture import Teams
from canter.policy.spaces import ExactLeaf, Leaf, Space, map_leaves, walk


class Reading(NamedTuple):
    ignored: tuple[str, ...] = ()  # Keys to leave out of a Dict observation.
    # The leaves that real observations have shown something about, each with its path.
    evidence: tuple[tuple[tuple, Leaf], ...] = ()
    teams: Teams = ()  # Empty where they follow from the agents' names.
    separate_policies: bool = False  # Whether each team's agents are a behaviour of their own.
    keeps_info: bool = False  # Whether outcomes carry each step's whole `info`.
    is_exact: bool = False  # Whether observations keep all their digits, for a first look.

    def with_evidence_in(self, spaces: Iterable[Space]) -> "Reading":
        leaves = (pair for space in spaces for pair in walk(space))
        found = ((path, leaf) for path, leaf in leaves if leaf.offset or leaf.is_image is not None)
        return self._replace(evidence=tuple(found))

    def describe(self, observation_space: Any) -> Space:
        """A Gymnasium space, in Canter's form."""
        return self.applied_to(describe(observation_space, "observation", self.ignored))

    def applied_to(self, space: Space) -> Space:
        return map_leaves(self._leaf, space)

    def _leaf(self, path: tuple, leaf: Leaf) -> Leaf:
        leaf = (ExactLeaf if self.is_exact and leaf.kind == "box" else Leaf)(**asdict(leaf))
        for place, known in self.evidence:
            if (place, known.kind, known.shape) == (path, leaf.kind, leaf.shape):
                return replace(leaf, offset=known.offset, is_image=known.is_image)
        return leaf


AS_DECLARED = Reading()


def teams_from(setting: Mapping[str, Sequence[str]]) -> Teams:
    return tuple((name, tuple(members)) for name, members in setting.items())
