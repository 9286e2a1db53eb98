"""Finds the player that `opponent` names."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from canter.envs.contract import DEFAULT_BEHAVIOR, Traits
from canter.envs.importing import find_function
from canter.envs.opponents.players import FunctionOpponent, Opponent, PolicyOpponent, RandomOpponent
from canter.errors import CanterError
from canter.policy.policy import Policy
from canter.runs.folder import RunFolder, load

RANDOM = "random"


def find_opponent(given: Any, deterministic: bool = False) -> tuple[Opponent, Any]:
    """Return the opponent, and the setting in a form that finds it from any folder."""
    if isinstance(given, Policy):
        return opponent_of({DEFAULT_BEHAVIOR: given}, deterministic), given
    if isinstance(given, Mapping) and all(isinstance(own, Policy) for own in given.values()):
        return opponent_of(given, deterministic), given
    if given == RANDOM:
        return RandomOpponent(), given
    if isinstance(given, str | os.PathLike) and (path := Path(given).expanduser()).is_dir():
        names = [name for folder in RunFolder.open_all(path) for name in folder.policy_names]
        policies = {name: load(path, name=name) for name in names}
        return opponent_of(policies, deterministic), str(path.resolve())
    if not (callable(given) or (isinstance(given, str) and ":" in given[2:])):
        raise CanterError(
            f"opponent must be {RANDOM}, a run folder or file.py:function, and {given!r} is none "
            "of those. Check its spelling."
        )
    reference = find_function(given, "opponent")[1]
    return FunctionOpponent(reference), reference


def opponent_of(policies: Mapping[str, Policy], deterministic: bool = False) -> PolicyOpponent:
    parts = {name: (policy._architecture, policy._weights) for name, policy in policies.items()}
    return PolicyOpponent(parts, deterministic)


def check_has_teams(traits: Traits, setting: str) -> None:
    if not traits.has_teams:
        raise CanterError(
            f"{setting} needs a game with several agents: a PettingZoo environment or a Unity "
            "game. Leave that out."
        )
