"""A search as a player in an evaluation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from canter.envs.contract import Behavior, Traits
from canter.envs.opponents.players import Mover
from canter.errors import CanterError
from canter.policy.by_agent import PolicyByAgent
from canter.policy.spaces import Leaves, leaves_of
from canter.search.api import Search
from canter.search.guide import Policies


def check_takes_turns(traits: Traits, what: str) -> None:
    if not traits.takes_turns:
        raise CanterError(f"{what} needs a turn-based game. Use `canter eval` without a search.")


def by_agent(policies: Policies, environment: Any) -> Policies:
    """With the agents that each policy plays, which the opened `environment` knows."""
    if not isinstance(policies, Mapping) or isinstance(policies, PolicyByAgent):
        return policies
    environment.reset([0], once=True)
    if policies.keys() != environment.behaviors.keys():
        return policies
    return PolicyByAgent(
        policies, {name: own.members for name, own in environment.behaviors.items()}
    )


@dataclass(frozen=True)
class SearchPlayer:
    """An evaluation has one copy of the game, which stands at this player's turn when it acts."""

    search: Search
    game: Any

    def mover(self, name: str, behavior: Behavior, rng: np.random.Generator) -> Mover:
        return _SearchMover(self, leaves_of(behavior.action_space)[0].dtype)


class _SearchMover(Mover):
    def __init__(self, player: SearchPlayer, dtype: str) -> None:
        self._player, self._dtype = player, dtype

    def act(self, agents: np.ndarray, observation: Leaves) -> Leaves:
        return (np.array([self._player.search.act(self._player.game)], self._dtype),)
