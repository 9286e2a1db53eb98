"""Who plays in the copies of a PettingZoo game: each agent's behaviour, number and team."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import count
from statistics import fmean
from typing import Any

import numpy as np

from canter.envs import results
from canter.envs.contract import DEFAULT_BEHAVIOR, Behavior, Outcomes, Requests, Seat, Step
from canter.envs.gymnasium_spaces import (
    check_same_actions,
    describe,
    gives_masks,
    read_mask,
    refuse_late_mask,
)
from canter.errors import CanterError
from canter.policy.batching import stack
from canter.policy.masks import MASK_KEY
from canter.policy.spaces import Leaves, Space

Seen = tuple[Any, np.ndarray | None]  # An observation as it came, and any mask beside it.
Row = tuple[int, float, Seen, bool, bool, dict[str, float] | None]  # Of Outcomes.


@dataclass
class _Game:
    number: int
    places: dict[Any, tuple[str, int]] = field(default_factory=dict)  # Of those that are in it.
    returns: dict[Any, float] = field(default_factory=dict)


class Roster:
    """Agents with equal spaces are one behaviour. Agent k of copy i has the number k × copies + i.

    Agents whose names differ only by a final number, as red_0 and red_1 do, are one team. If that
    makes a single team, as for player_0 and player_1, then each agent is a team.
    """

    def __init__(self, copies: int, ignored: Collection[str]) -> None:
        self._copies, self._ignored = copies, ignored
        self.behaviors: dict[str, Behavior] = {}
        self.teams: dict[str, list[str]] = {}  # The behaviours in each, by its name.
        self.are_teams_rivals = False  # If not, a behaviour's agents in one game are one group.
        # Is told a game's number, and the mean return of the agents of each team, by its index.
        self.on_game_end: Callable[[int, dict[int, float]], None] | None = None
        self._places: dict[Any, tuple[str, int]] = {}  # Each known agent's behaviour and index.
        self._team_of: dict[Any, int] = {}
        self._games: dict[int, _Game] = {}  # By copy.
        self._numbers = count()
        self._seats: dict[tuple[str, int], tuple[int, int]] = {}  # Each agent's game and team.

    def start_game(self, env: Any, copy: int, infos: Mapping, takes_turns: bool = False) -> None:
        """Call this after each reset."""
        if not agents_of(env):
            raise CanterError("The environment has no agents after reset. Fill in its `agents`.")
        if not self.behaviors:
            names = list(dict.fromkeys([*getattr(env, "possible_agents", ()), *env.agents]))
            self._find_behaviors(env, names, infos, takes_turns)
            self._find_teams(names)
        self._games[copy] = _Game(next(self._numbers))

    def check_copies(self, envs: Sequence[Any]) -> None:
        for copy, game in self._games.items():
            for name, (behavior, _) in game.places.items():
                action_space = self._spaces_of(envs[copy], name)[1]
                check_same_actions(self.behaviors[behavior].action_space, action_space)

    def join(self, env: Any, copy: int, name: Any) -> tuple[str, int]:
        """The agent's behaviour and its number, which are its own until it leaves."""
        game = self._games[copy]
        if name not in game.places:
            game.places[name] = behavior, index = self._places.get(name) or self._free_place(
                env, game, name
            )
            self._seats[behavior, index * self._copies + copy] = game.number, self._team(name)
        behavior, index = game.places[name]
        return behavior, index * self._copies + copy

    def leave(self, copy: int, name: Any) -> None:
        self._games[copy].places.pop(name, None)

    def pay(self, copy: int, name: Any, reward: float) -> None:
        returns = self._games[copy].returns
        returns[name] = returns.get(name, 0.0) + reward

    def end_game(self, copy: int) -> None:
        if self.on_game_end:
            game, by_team = self._games[copy], defaultdict(list)
            for name, own in game.returns.items():
                by_team[self._team(name)].append(own)
            self.on_game_end(game.number, {team: fmean(own) for team, own in by_team.items()})

    def seat(self, behavior: str, agent: int) -> Seat:
        game, team = self._seats[behavior, agent]
        return Seat(game, team, team if self.are_teams_rivals else 0)

    def note(self, name: str, observation: Any, info: Mapping[str, Any]) -> Seen:
        """Copy an observation for the behaviour `name`, before the game can change it."""
        behavior = self.behaviors[name]
        if behavior.separate_mask:
            return _copied(observation), read_mask(behavior.action_space, info)
        if MASK_KEY in info:
            refuse_late_mask(behavior.action_space)
        return _copied(observation), None

    def step(self, name: str, rows: Sequence[Row], acting: Sequence[tuple[int, Seen]]) -> Step:
        outcomes = requests = None
        if rows:
            agents, reward, reached, terminated, truncated, info = zip(*rows, strict=True)
            outcomes = Outcomes(
                np.array(agents),
                np.array(reward),
                self._read(name, reached),
                np.array(terminated),
                np.array(truncated),
                np.array(info, object),
            )
        if acting:
            agents, seen = zip(*acting, strict=True)
            requests = Requests(np.array(agents), self._read(name, seen))
        return Step(outcomes, requests)

    def _read(self, name: str, noted: Sequence[Seen]) -> Leaves:
        """A batch costs little more than one observation does."""
        behavior, (observations, masks) = self.behaviors[name], zip(*noted, strict=True)
        leaves = stack(behavior.observation_space, observations)
        return (*leaves, np.array(masks)) if behavior.separate_mask else leaves

    def _team(self, name: Any) -> int:
        """A stranger joins the team that it is named after. Otherwise it plays against all."""
        if name in self._team_of:
            return self._team_of[name]
        return list(self.teams).index(_stem(name)) if _stem(name) in self.teams else len(self.teams)

    def _free_place(self, env: Any, game: _Game, name: Any) -> tuple[str, int]:
        for key, behavior in self.behaviors.items():
            if behavior[:2] == self._spaces_of(env, name):
                places = ((key, index) for index in count(len(behavior.members)))
                return next(place for place in places if place not in game.places.values())
        raise CanterError(
            f"The agent {name!r} joined with spaces that no known agent has. List it in the "
            "environment's `possible_agents`."
        )

    def _find_behaviors(
        self, env: Any, all_names: list[Any], infos: Mapping, takes_turns: bool
    ) -> None:
        groups: dict[tuple[Space, Space], list[Any]] = defaultdict(list)
        for name in all_names:
            groups[self._spaces_of(env, name)].append(name)
        for key, (spaces, names) in zip(
            _name_groups(list(groups.values())), groups.items(), strict=True
        ):
            # Agents that join or move later have no mask yet, so the others decide about masks.
            present = [
                name for name in names if name in env.agents and not takes_turns
            ] or env.agents
            masked = any(gives_masks(spaces[1], results.info(infos.get(name))) for name in present)
            members = tuple(map(str, names))
            self.behaviors[key] = Behavior(
                *spaces, dense=False, separate_mask=masked, members=members, numbered_by_copy=True
            )
            self._places |= {name: (key, index) for index, name in enumerate(names)}

    def _find_teams(self, names: list[Any]) -> None:
        has_stems = len(set(map(_stem, names))) > 1
        for name in names:
            team = (has_stems and _stem(name)) or str(name)
            behaviors = self.teams.setdefault(team, [])
            behaviors += {self._places[name][0]} - set(behaviors)
            self._team_of[name] = list(self.teams).index(team)

    def _spaces_of(self, env: Any, name: Any) -> tuple[Space, Space]:
        if not (callable(env.observation_space) and callable(env.action_space)):
            raise CanterError(
                "A PettingZoo environment's observation_space and action_space must be methods "
                "that take an agent's name."
            )
        observed, actions = env.observation_space(name), env.action_space(name)
        return describe(observed, "observation", self._ignored), describe(actions, "action")


def agents_of(env: Any) -> Any:
    agents = getattr(env, "agents", None)
    if not isinstance(agents, Collection):
        raise CanterError("The environment must list the agents that act next, as `agents`.")
    return agents


def _copied(value: Any) -> Any:
    """`copy.deepcopy`, with short cuts for what nearly all observations are."""
    if type(value) is dict:
        return {key: _copied(part) for key, part in value.items()}
    return value.copy() if type(value) is np.ndarray else deepcopy(value)


def _stem(name: Any) -> str:
    return re.sub(r"[_-]?\d+$", "", str(name))


def _name_groups(groups: list[list[Any]]) -> list[str]:
    """Name each group: "red" for red_0 and red_1, or its first agent's name if that is unclear."""
    if len(groups) == 1:
        return [DEFAULT_BEHAVIOR]
    stems = [set(map(_stem, names)) for names in groups]
    return [
        min(stem) if len(stem) == 1 and min(stem) and stems.count(stem) == 1 else str(names[0])
        for stem, names in zip(stems, groups, strict=True)
    ]
