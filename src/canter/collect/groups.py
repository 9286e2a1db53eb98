"""Follows groups of agents, whose members may act at different times, join and leave."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from canter.collect.transitions import Transitions
from canter.envs.contract import Outcomes, Seat
from canter.policy.arrays import Array, concatenate

MOST_MATES = 15  # A critic's cost grows with them, so in a larger group it sees only some.
TEAMWORK, MATES = "teamwork", "mates"  # The names of their extras.


class Teamwork(NamedTuple):
    """How each step fits in with those of its agent's group, as it was collected."""

    group: Array  # It names one group for as long as any member is in an episode.
    decided: Array  # When the action was taken, and when its outcome came, by the group's clock.
    answered: Array
    reward: Array  # All that the group and its members were paid in between.


class Mates(NamedTuple):
    """What `Teamwork` becomes in a rollout. These are indices of its rows, or -1 for none."""

    rows: Array  # [..., most mates]: the steps that the rest of the group was taking.
    heir: Array  # The step whose return this one gets: itself, unless it ends before its group.
    successor: Array  # The step that follows on.
    order: Array  # All rows, from the latest to the earliest.


@dataclass(eq=False)
class _Group:
    key: tuple[int | None, Hashable]
    number: int
    paid: float = 0.0  # The sum of its members' own rewards so far.
    members: int = 0


class GroupTracker:
    """Turns one behaviour's requests and outcomes into `Teamwork`."""

    def __init__(self, seat_of: Callable[[int], Seat], rng: np.random.Generator) -> None:
        self._seat_of = seat_of
        self._numbers = count(int(rng.integers(2**62)))  # Apart from those of other collectors.
        self._groups: dict[Hashable, _Group] = {}
        self._group_of: dict[int, _Group] = {}  # For agents in mid-episode.
        self._decided: dict[int, tuple[int, float]] = {}  # The clock, and the group's `paid`, then.
        self._clock, self._has_decided = 0, False
        self._found: list[Teamwork] = []

    def decide(self, agents: np.ndarray) -> None:
        self._clock += self._has_decided  # These agents may have seen the earlier decisions.
        self._has_decided = True
        for agent in agents.tolist():
            game, _, name = self._seat_of(agent)
            group, key = self._group_of.get(agent), (game, name)
            if group is None or group.key != key:
                self.leave(agent)
                if key not in self._groups:
                    self._groups[key] = _Group(key, next(self._numbers))
                group = self._group_of[agent] = self._groups[key]
                group.members += 1
            self._decided[agent] = self._clock, group.paid
        # Only now, since in a game that goes on, a newcomer takes over from a group that has left.
        self._groups = {key: group for key, group in self._groups.items() if group.members}

    def observe(self, outcomes: Outcomes) -> None:
        self._clock, self._has_decided = self._clock + 1, False
        agents, shared = outcomes.agents.tolist(), outcomes.group_reward
        # Each member reports all of it.
        shared = np.zeros(len(agents)) if shared is None else shared
        groups = [self._group_of[agent] for agent in agents]
        for group, own in zip(groups, (outcomes.reward - shared).tolist(), strict=True):
            group.paid += own
        decided, paid_before = np.array([self._decided[agent] for agent in agents]).T
        self._found.append(
            Teamwork(
                np.array([group.number for group in groups]),
                decided.astype(np.int64),
                np.full(len(agents), self._clock),
                np.array([group.paid for group in groups]) - paid_before + shared,
            )
        )
        for agent in outcomes.agents[outcomes.ended].tolist():
            self.leave(agent)

    def leave(self, agent: int) -> None:
        if group := self._group_of.pop(agent, None):
            group.members -= 1
            if not group.members and group.key[0] is None:
                del self._groups[group.key]

    def drain(self) -> Teamwork:
        """A row for each outcome since the last call."""
        found, self._found = self._found, []
        return concatenate(found)


class MateFinder:
    """Gives a rollout its `Mates` in place of its `Teamwork`, and the group's reward."""

    def __init__(self) -> None:
        self._room = 1  # The most mates that an agent has had. Each rise needs a new compilation.

    def __call__(self, rollout: Transitions) -> Transitions:
        extras: Any = dict(rollout.extras or {})
        teamwork, goes_on = extras.pop(TEAMWORK), ~(rollout.interrupted | rollout.terminated)
        agents = np.asarray(rollout.agent, np.int64)
        mates = find_mates(teamwork, agents, rollout.terminated, goes_on, self._room)
        self._room = mates.rows.shape[1]
        return rollout._replace(reward=teamwork.reward, extras=extras | {MATES: mates})


def blank_teamwork(size: int) -> Teamwork:
    times = np.arange(size)
    return Teamwork(np.zeros(size, np.int64), times, times + 1, np.zeros(size))


def find_mates(
    teamwork: Teamwork, agents: np.ndarray, terminated: np.ndarray, goes_on: np.ndarray, fewest: int
) -> Mates:
    """For the rows of a rollout. `goes_on` is true where the next row is the agent's next step.
    The result has room for at least `fewest` mates."""
    rows, group = np.arange(len(agents)), np.unique(teamwork.group, return_inverse=True)[1]
    # One line of time, on which each group has a stretch to itself.
    start = group * (teamwork.answered.max() + 1)
    decided, answered = start + teamwork.decided, start + teamwork.answered
    mates = _overlapping(group, agents, decided, answered, fewest)

    by_time = np.argsort(decided, kind="stable")
    later = by_time[np.minimum(np.searchsorted(decided[by_time], answered), len(rows) - 1)]
    is_relieved = terminated & (group[later] == group) & (decided[later] >= answered)
    successor = np.where(goes_on, rows + 1, np.where(is_relieved, later, -1))

    # An agent that dies is paid as the mate that lasts longest is.
    candidates = np.column_stack([rows, mates])
    lasts = 2 * answered[candidates] + ~terminated[candidates]
    heir = candidates[rows, np.where(candidates < 0, -1, lasts).argmax(axis=1)]
    found = mates, np.where(terminated, heir, rows), successor, by_time[::-1]
    return Mates(*(part.astype(np.int32) for part in found))


def _overlapping(
    group: np.ndarray, agents: np.ndarray, decided: np.ndarray, answered: np.ndarray, fewest: int
) -> np.ndarray:
    """For each row, the rows of other agents that were awaiting an outcome at its decision."""
    members, member = np.unique(group * (agents.max() + 1) + agents, return_inverse=True)
    place = member - np.searchsorted(members, group * (agents.max() + 1))  # Within its group.
    places = place.max() + 1
    found = np.full((len(group), max(places, fewest)), -1)
    for other in range(places):
        theirs = np.flatnonzero(place == other)
        theirs = theirs[np.argsort(decided[theirs])]
        latest = theirs[np.searchsorted(decided[theirs], decided, side="right") - 1]
        is_mate = (decided[latest] <= decided) & (decided < answered[latest]) & (place != other)
        found[np.arange(len(group)), (other - place) % places] = np.where(is_mate, latest, -1)
    found = np.take_along_axis(found, np.argsort(found < 0, axis=1, kind="stable"), axis=1)
    return found[:, : min(max((found >= 0).sum(axis=1).max(), fewest), MOST_MATES)]
