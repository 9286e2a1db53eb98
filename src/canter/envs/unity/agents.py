"""Tracks one behaviour's agents across teams and games, reading entries and writing actions."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from canter.envs.contract import Behavior, Outcomes, Requests, Seat, Step
from canter.envs.unity.malformed import MalformedError
from canter.envs.unity.messages import CONTINUOUS
from canter.envs.unity.sensors import Sensor
from canter.envs.unity.spaces import action_space
from canter.errors import CanterError
from canter.policy.arrays import take
from canter.policy.spaces import Group, Leaves, Space
from canter.system.console import Warn

_MOST_ACTION_VALUES = 100_000


class ActionSpec(NamedTuple):
    continuous: int
    branches: tuple[int, ...]

    @classmethod
    def of(cls, brain: Any) -> "ActionSpec":
        spec = cls(brain.spec.continuous, tuple(brain.spec.branches))
        if not any(spec):  # Before protocol 1.3.
            sizes = tuple(brain.old_sizes)
            spec = cls(sum(sizes[:1]), ()) if brain.old_type == CONTINUOUS else cls(0, sizes)
        total = spec.continuous + sum(spec.branches)
        if spec.continuous < 0 or min(spec.branches, default=1) < 1 or total > _MOST_ACTION_VALUES:
            raise MalformedError(f"{brain.name!r} has impossible sizes of actions")
        return spec

    @property
    def space(self) -> Space:
        return action_space(*self)


class Team(NamedTuple):
    """The entries that one game sent under one key, such as "Striker?team=1"."""

    game: int
    key: str
    entries: Sequence[Any]


class Return(NamedTuple):
    """What an agent was paid in one episode."""

    team: int
    own: float
    of_group: float | None  # None for an agent that was alone, or that left before its group did.


@dataclass(slots=True)
class _Agent:
    """An agent that awaits the outcome of an action."""

    number: int  # The agent's number in Requests and Outcomes.
    place: tuple[int, str, int]  # Its game, its team's key, and how often that game has been reset.
    group_id: int = 0
    own_return: float = 0.0  # Without its group's rewards.
    group_return: float = 0.0


class AgentTable:
    def __init__(self, name: str, spec: ActionSpec, sensors: Sequence[Sensor], warn: Warn) -> None:
        if not any(spec) or not any(sensor.leaf.size for sensor in sensors):
            raise CanterError(
                f"The behaviour {name!r} has no {'observations' if any(spec) else 'actions'}. Give "
                "it some, or set its Behavior Type to Heuristic Only."
            )
        self.name, self.spec, self.sensors, self._warn = name, spec, sensors, warn
        space = Group("tuple", tuple(range(len(sensors))), tuple(part.leaf for part in sensors))
        self.behavior = Behavior(space, spec.space, dense=False, separate_mask=bool(spec.branches))
        self.returns: list[Return] = []  # Of the episodes that ended in the last `read`.
        self._agents: dict[tuple[int, str, int], _Agent] = {}  # By game, key and id.
        self._by_number: dict[int, _Agent] = {}
        self._resets: Counter[int] = Counter()  # By game.
        self._free_numbers: list[int] = []
        self._numbers_used = 0
        self._deciding: list[tuple[int, str, int]] = []  # Each team's game, key and count.

    def read(self, teams: Sequence[Team]) -> Step:
        """Make a Step. Terminal entries go first, since an id may end an episode and start one."""
        deciding: list[tuple[tuple[int, str, int], Any]] = []
        ended, ending, self._deciding = [], [], []
        for game, key, entries in teams:
            before = len(deciding)
            for entry in entries:
                if not entry.done:
                    deciding.append(((game, key, entry.id), entry))
                elif agent := self._agents.pop((game, key, entry.id), None):
                    ended.append(agent)
                    ending.append(entry)
            if len(deciding) > before:
                self._deciding.append((game, key, len(deciding) - before))
        if len(dict(deciding)) < len(deciding):
            raise MalformedError(f"an agent of {self.name!r} asks for two decisions at once")
        self._free_numbers += [agent.number for agent in ended]

        entries = ending + [entry for _, entry in deciding]
        completing, rows, numbers, newcomers = list(ended), list(range(len(ended))), [], set()
        for row, (identity, entry) in enumerate(deciding, len(ended)):
            if agent := self._agents.get(identity):
                completing.append(agent)
                rows.append(row)
            else:  # The reward on an episode's first decision follows no action, and is dropped.
                agent = _Agent(self._new_number(), (*identity[:2], self._resets[identity[0]]))
                self._agents[identity] = self._by_number[agent.number] = agent
                newcomers.add(agent.number)
            agent.group_id = entry.group_id
            numbers.append(agent.number)

        observation = self._observe(entries) if entries else ()
        outcomes = requests = None
        if rows:
            reached = observation if len(rows) == len(entries) else take(observation, rows)
            outcomes = self._outcomes(completing, [entries[row] for row in rows], reached)
        if numbers:
            current = take(observation, slice(len(ended), None)) if ended else observation
            requests = Requests(np.array(numbers), current)
        self.returns = self._returns_of(ended, newcomers) if ended else []
        return Step(outcomes, requests)

    def seat(self, number: int) -> Seat:
        """One process may hold many arenas, so its games cannot be told apart."""
        agent = self._by_number[number]
        group = agent.place, agent.group_id, None if agent.group_id else number
        return Seat(None, _team_in(agent.place[1]), group)

    def write(self, actions: Leaves) -> Iterator[tuple[int, str, list[dict[str, Any]]]]:
        """Yield (game, key, actions) for each team that asked, in the order of the requests."""
        # Games from before protocol 1.3 read only the old field, where choices are floats too.
        floats = np.concatenate(actions, axis=1, dtype="<f4")
        data, width, size = floats.tobytes(), 4 * floats.shape[1], 4 * self.spec.continuous
        choices = actions[-1].tolist() if self.spec.branches else [()] * len(floats)
        rows = [
            {
                "old_actions": data[at : at + width],
                "continuous": data[at : at + size],
                "discrete": choice,
            }
            for at, choice in zip(range(0, len(data), width), choices, strict=True)
        ]
        start = 0
        for game, key, count in self._deciding:
            yield game, key, rows[start : start + count]
            start += count

    def drop(self, game: int) -> None:
        """Forget a game's agents, whose episodes broke off. Their numbers are never reused."""
        self._agents = {key: agent for key, agent in self._agents.items() if key[0] != game}
        self._resets[game] += 1

    def _returns_of(self, ended: list[_Agent], newcomers: set[int]) -> list[Return]:
        playing = (agent for agent in self._agents.values() if agent.number not in newcomers)
        unfinished = {(agent.place, agent.group_id) for agent in playing}
        returns = []
        for agent in ended:
            is_last = agent.group_id and (agent.place, agent.group_id) not in unfinished
            of_group = agent.group_return if is_last else None
            returns.append(Return(_team_in(agent.place[1]), agent.own_return, of_group))
        return returns

    def _new_number(self) -> int:
        if self._free_numbers:
            return self._free_numbers.pop()
        self._numbers_used += 1
        return self._numbers_used - 1

    def _outcomes(self, agents: list[_Agent], entries: list[Any], reached: Leaves) -> Outcomes:
        rewards, terminated, truncated = [], [], []
        for agent, entry in zip(agents, entries, strict=True):
            agent.own_return += entry.reward
            agent.group_return += entry.group_reward
            rewards.append(entry.reward + entry.group_reward)
            truncated.append(entry.done and entry.max_step_reached)
            terminated.append(entry.done and not entry.max_step_reached)
        if not math.isfinite(sum(rewards)):
            raise self._not_finite(entries[int(np.isfinite(rewards).argmin())], "its reward")
        return Outcomes(
            np.array([agent.number for agent in agents]),
            np.array(rewards),
            reached,
            np.array(terminated),
            np.array(truncated),
            np.full(len(agents), None),
            np.array([entry.group_reward for entry in entries]),
        )

    def _observe(self, entries: list[Any]) -> Leaves:
        sent = [entry.observations for entry in entries]
        if wrong := set(map(len, sent)) - {len(self.sensors)}:
            raise MalformedError(
                f"{self.name!r} has {len(self.sensors)} sensors, but an agent sent {min(wrong)}. "
                "Agents of one behaviour need the same sensors"
            )
        leaves = []
        for index, sensor in enumerate(self.sensors):
            try:
                leaves.append(sensor.read([observations[index] for observations in sent]))
            except FloatingPointError as error:
                place = f"observation {index} (the sensor {sensor.name!r})"
                raise self._not_finite(entries[error.args[0]], place) from None
        return (*leaves, self._allowed(entries)) if self.spec.branches else tuple(leaves)

    def _allowed(self, entries: list[Any]) -> np.ndarray:
        """The masks, true where allowed. Unity sends the inverse, and stale masks with `done`."""
        size = sum(self.spec.branches)
        masks = [(not entry.done and entry.action_mask) or bytes(size) for entry in entries]
        if set(map(len, masks)) != {size}:
            raise MalformedError(f"a mask of {self.name!r} does not have {size} entries")
        allowed = np.frombuffer(b"".join(masks), np.uint8).reshape(-1, size) == 0
        starts = np.cumsum([0, *self.spec.branches[:-1]])
        has_choice = np.logical_or.reduceat(allowed, starts, axis=1)
        if not has_choice.all():  # A release build lets this through, and so does mlagents-learn.
            self._warn(f"An agent of {self.name!r} masked a whole branch, so that mask is lifted.")
            allowed |= np.repeat(~has_choice, self.spec.branches, axis=1)
        return allowed

    def _not_finite(self, entry: Any, place: str) -> CanterError:
        return CanterError(
            f"The game sent NaN or infinity in {place}, for agent {entry.id} of {self.name!r}. "
            "Nothing was learned from it. Look for a division by zero, or physics that exploded."
        )


@cache
def _team_in(key: str) -> int:
    found = re.search(r"\?team=(-?\d{1,10})", key)
    return int(found[1]) if found else 0
