"""Which team each agent of a PettingZoo game plays for, and what its policy is called."""

import re
from collections.abc import Sequence
from typing import Any

from canter.envs.contract import DEFAULT_BEHAVIOR
from canter.errors import CanterError, suggest
from canter.policy.architecture import Teams


class Lineup:
    """Without `given` teams, agents whose names differ only by a final number, as red_0 and red_1
    do, are one team. If that makes a single team, as for player_0 and player_1, then each agent is
    a team. Teams are numbered in the order of their first agents."""

    def __init__(self, names: Sequence[Any], given: Teams) -> None:
        self.members: dict[str, list[Any]] = {}
        chosen = {member: team for team, members in given for member in members}
        if given:
            _check(list(map(str, names)), given)
        has_stems = len(set(map(_stem, names))) > 1
        for name in names:
            team = chosen.get(str(name)) or (has_stems and _stem(name)) or str(name)
            self.members.setdefault(team, []).append(name)
        self._team_of = {
            name: number for number, own in enumerate(self.members.values()) for name in own
        }

    def team(self, name: Any) -> int:
        """A stranger joins the team that it is named after. Otherwise it plays against all."""
        if name in self._team_of:
            return self._team_of[name]
        teams = list(self.members)
        return teams.index(_stem(name)) if _stem(name) in teams else len(teams)


def name_groups(groups: list[list[Any]]) -> list[str]:
    """Name each group: "red" for red_0 and red_1, or its first agent's name if that is unclear."""
    if len(groups) == 1:
        return [DEFAULT_BEHAVIOR]
    stems = [set(map(_stem, names)) for names in groups]
    return [
        min(stem) if len(stem) == 1 and min(stem) and stems.count(stem) == 1 else str(names[0])
        for stem, names in zip(stems, groups, strict=True)
    ]


def _stem(name: Any) -> str:
    return re.sub(r"[_-]?\d+$", "", str(name))


def _check(names: list[str], given: Teams) -> None:
    listed = [member for _, members in given for member in members]
    for member in listed:
        if member not in names:
            raise CanterError(
                f"teams has {member!r}, but the game's agents are {', '.join(names)}."
                + (suggest(member, names) or " Give teams for this game.")
            )
        if listed.count(member) > 1:
            raise CanterError(f"teams has {member!r} twice. Put each agent in one team.")
    if missing := [name for name in names if name not in listed]:
        raise CanterError(f"teams leaves out {', '.join(missing)}. Put each agent in one team.")
