"""Who plays in the copies of a PettingZoo game: each agent's behaviour, number and return."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from statistics import fmean
from typing import Any

import numpy as np

from canter.envs import results
from canter.envs.adapters.pettingzoo.lineup import Lineup, name_groups
from canter.envs.adapters.pettingzoo.masks import has_mask_method, mask_from_method
from canter.envs.contract import Behavior, Outcomes, Requests, Seat, Step, Unplayed
from canter.envs.reading import Reading
from canter.envs.spaces import (
    check_same_actions,
    describe,
    gives_masks,
    mask_key_in,
    read_mask,
    refuse_late_mask,
)
from canter.errors import CanterError
from canter.policy.batching import stack
from canter.policy.spaces import Leaves, Space

Seen = tuple[Any, np.ndarray | None]  # An observation as it came, and any mask beside it.
Row = tuple[int, float, Seen, bool, bool, dict[str, float] | None]  # Of Outcomes.


@dataclass
class _Game:
    number: int
    places: dict[Any, tuple[str, int]] = field(default_factory=dict)  # Of those that are in it.
    returns: dict[Any, float] = field(default_factory=dict)
    paid_before: dict[Any, float] = field(default_factory=dict)  # Before each one's first action.
    successes: set[Any] = field(default_factory=set)  # Those whose episodes have flagged one.


class Roster:
    """Agents with equal spaces are one behaviour. Agent k of copy i has the number k × copies + i.

    It collects what happens in a step, and `report` hands that over.
    """

    def __init__(self, copies: int, reading: Reading) -> None:
        self._copies, self._reading = copies, reading
        self.behaviors: dict[str, Behavior] = {}
        self.lineup = Lineup((), ())
        self.teams: dict[str, list[str]] = {}  # The behaviours in each, by its name.
        # If not, a behaviour's agents in one game are one group.
        self.are_teams_rivals = bool(reading.teams)
        # Is told a game's number, and the mean return of the agents of each team, by its index.
        self.on_game_end: Callable[[int, dict[int, float]], None] | None = None
        self._places: dict[Any, tuple[str, int]] = {}  # Each known agent's behaviour and index.
        self._games: dict[int, _Game] = {}  # By copy.
        self._numbers = count()
        self._seats: dict[tuple[str, int], tuple[int, int]] = {}  # Each agent's game and team.
        self._rows: dict[str, list[Row]] = defaultdict(list)  # By behaviour, since the last report.
        self._unplayed: dict[str, list[Unplayed]] = defaultdict(list)

    def declared(self, env: Any) -> dict[str, Behavior]:
        groups = self._groups(env, list(getattr(env, "possible_agents", ())))
        return {key: Behavior(seen, actions, False) for key, (seen, actions, _) in groups.items()}

    def start_game(self, env: Any, copy: int, infos: Mapping, takes_turns: bool = False) -> None:
        """Call this after each reset."""
        if not agents_of(env):
            raise CanterError("The environment has no agents after reset. Fill in its `agents`.")
        if not self.behaviors:
            names = list(dict.fromkeys([*getattr(env, "possible_agents", ()), *env.agents]))
            self.lineup = Lineup(names, self._reading.teams)
            self._find_behaviors(env, names, infos, takes_turns)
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
            self._seats[behavior, index * self._copies + copy] = game.number, self.lineup.team(name)
        behavior, index = game.places[name]
        return behavior, index * self._copies + copy

    def leave(self, copy: int, name: Any) -> None:
        """An agent that leaves without having acted has an episode of no steps."""
        game = self._games[copy]
        if (place := game.places.pop(name, None)) and name in game.paid_before:
            behavior, number = place[0], place[1] * self._copies + copy
            paid = game.paid_before.pop(name)
            self._unplayed[behavior].append(Unplayed(number, self.seat(behavior, number), paid))

    def names_in(self, copy: int) -> dict[tuple[str, int], Any]:
        """The agents that are in the copy's game, by their behaviours and numbers."""
        places = self._games[copy].places.items()
        return {(key, index * self._copies + copy): name for name, (key, index) in places}

    def members_of(self, behavior: str) -> list[Any]:
        return [name for name, (key, _) in self._places.items() if key == behavior]

    def returns_in(self, copy: int) -> dict[Any, float]:
        """What each agent has been paid so far, in the copy's latest game."""
        return dict(self._games[copy].returns)

    def pay_before_acting(self, copy: int, name: Any, reward: float) -> None:
        """Note what an agent has been paid as it joins. It may never get to act."""
        game = self._games[copy]
        game.returns[name] = game.returns.get(name, 0.0) + reward
        game.paid_before[name] = game.paid_before.get(name, 0.0) + reward

    def add_outcome(
        self,
        copy: int,
        name: Any,
        reward: float,
        seen: Seen,
        ends: tuple[bool, bool],
        info: Mapping,
    ) -> None:
        """Record what came of the agent's latest action."""
        game, numbers = self._games[copy], None
        game.returns[name] = game.returns.get(name, 0.0) + reward
        if any(ends):
            numbers = results.episode_info(info, name in game.successes)
            game.successes.discard(name)
            if paid := game.paid_before.pop(name, 0.0):
                numbers[results.PAID_BEFORE] = paid
        elif info and results.flags_success(info):
            game.successes.add(name)
        behavior, index = game.places[name]
        self._rows[behavior].append((index * self._copies + copy, reward, seen, *ends, numbers))

    def end_game(self, copy: int) -> None:
        for name in list(self._games[copy].places):
            self.leave(copy, name)
        if self.on_game_end:
            game, by_team = self._games[copy], defaultdict(list)
            for name, own in game.returns.items():
                by_team[self.lineup.team(name)].append(own)
            self.on_game_end(game.number, {team: fmean(own) for team, own in by_team.items()})

    def seat(self, behavior: str, agent: int) -> Seat:
        game, team = self._seats[behavior, agent]
        return Seat(game, team, team if self.are_teams_rivals else 0)

    def note(
        self, name: str, observation: Any, info: Mapping[str, Any], acting: tuple[Any, Any] | None
    ) -> Seen:
        """Copy an observation for the behaviour `name`, before the game can change it.

        `acting` is the game and the agent, if the game can be asked for that agent's mask now.
        """
        behavior = self.behaviors[name]
        if behavior.separate_mask:
            method = acting and partial(mask_from_method, *acting)
            return _copied(observation), read_mask(behavior.action_space, info, method)
        if mask_key_in(info):
            refuse_late_mask(behavior.action_space)
        return _copied(observation), None

    def report(self, name: str, acting: Sequence[tuple[int, Seen]]) -> Step:
        outcomes = requests = None
        if rows := self._rows.pop(name, None):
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
        return Step(outcomes, requests, unplayed=tuple(self._unplayed.pop(name, ())))

    def _read(self, name: str, noted: Sequence[Seen]) -> Leaves:
        """A batch costs little more than one observation does."""
        behavior, (observations, masks) = self.behaviors[name], zip(*noted, strict=True)
        leaves = stack(behavior.observation_space, observations)
        return (*leaves, np.array(masks)) if behavior.separate_mask else leaves

    def _free_place(self, env: Any, game: _Game, name: Any) -> tuple[str, int]:
        fitting = [
            key for key, own in self.behaviors.items() if own[:2] == self._spaces_of(env, name)
        ]
        if not fitting:
            raise CanterError(
                f"The agent {name!r} joined with spaces that no known agent has. List it in the "
                "environment's `possible_agents`."
            )
        of_its_team = [*self.teams.values(), []][self.lineup.team(name)]
        key = next((key for key in fitting if key in of_its_team), fitting[0])
        places = ((key, index) for index in count(len(self.behaviors[key].members)))
        return next(place for place in places if place not in game.places.values())

    def _find_behaviors(
        self, env: Any, all_names: list[Any], infos: Mapping, takes_turns: bool
    ) -> None:
        method = has_mask_method(env) or None
        for key, (seen, actions, names) in self._groups(env, all_names).items():
            # Agents that join or move later have no mask yet, so the others decide about masks.
            present = [
                name for name in names if name in env.agents and not takes_turns
            ] or env.agents
            masked = any(
                gives_masks(actions, results.info(infos.get(own)), method) for own in present
            )
            self.behaviors[key] = Behavior(
                seen,
                actions,
                dense=False,
                separate_mask=masked,
                members=tuple(map(str, names)),
                numbered_by_copy=True,
                teams=self._reading.teams,
                sets=self._reading.sets,
            )
            self._places |= {name: (key, index) for index, name in enumerate(names)}
        self.teams = {
            team: list(dict.fromkeys(self._places[name][0] for name in names))
            for team, names in self.lineup.members.items()
        }

    def _groups(self, env: Any, names: list[Any]) -> dict[str, tuple[Space, Space, list[Any]]]:
        """Each behaviour's spaces and agents."""
        lineup, groups = Lineup(names, self._reading.teams), defaultdict(list)
        for name in names:
            team = lineup.team(name) if self._reading.separate_policies else 0
            groups[*self._spaces_of(env, name), team].append(name)
        named = zip(name_groups(list(groups.values())), groups.items(), strict=True)
        return {key: (seen, actions, own) for key, ((seen, actions, _), own) in named}

    def _spaces_of(self, env: Any, name: Any) -> tuple[Space, Space]:
        if not (callable(env.observation_space) and callable(env.action_space)):
            raise CanterError(
                "A PettingZoo environment's observation_space and action_space must be methods "
                "that take an agent's name."
            )
        observed, actions = env.observation_space(name), env.action_space(name)
        return self._reading.describe(observed), describe(actions, "action")


def agents_of(env: Any) -> Any:
    agents = getattr(env, "agents", None)
    if not isinstance(agents, Collection):
        raise CanterError("The environment must list the agents that act next, as `agents`.")
    return agents


def refuse_late_reward(name: Any, reward: float) -> None:
    """Raise unless this reward, for an agent that is not playing, is 0."""
    if reward:
        raise CanterError(
            f"The game pays {reward:g} to the agent {name!r}, which is not playing, so no episode "
            "can hold that reward. In PettingZoo, only those in `agents` are paid, up to the step "
            "that ends their episodes. Keep the agent playing until it has been paid, with its "
            "termination false, or pay it in its last step."
        )


def _copied(value: Any) -> Any:
    """`copy.deepcopy`, with short cuts for what nearly all observations are."""
    if type(value) is dict:
        return {key: _copied(part) for key, part in value.items()}
    return value.copy() if type(value) is np.ndarray else deepcopy(value)
