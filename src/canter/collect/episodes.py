"""Adds up rewards into episodes, across any number of collections."""

from typing import Any, NamedTuple

import numpy as np

from canter.envs.results import PAID_BEFORE, SUCCESS, no_info


class Episodes(NamedTuple):
    """Finished episodes, in the order in which they ended."""

    rows: np.ndarray  # The row of each episode's last transition.
    returns: np.ndarray
    lengths: np.ndarray
    info: np.ndarray  # For each, a dict of the numbers in its last `info`, or None.

    @property
    def success(self) -> np.ndarray:
        """1, 0, or NaN where the environment did not say."""
        return np.array([own.get(SUCCESS, np.nan) if own else np.nan for own in self.info])

    @property
    def columns(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What the logs keep of each episode."""
        return self.returns, self.lengths, self.success


NO_EPISODES = Episodes(np.zeros(0, int), np.zeros(0), np.zeros(0, int), no_info(0))


def unplayed_episodes(rows: Any, rewards: Any) -> Episodes:
    """Episodes of no steps, in which an agent was paid though it never acted."""
    count = len(rewards)
    rows = np.broadcast_to(rows, count).astype(np.int64)
    return Episodes(rows, np.array(rewards, np.float64), np.zeros(count, np.int64), no_info(count))


def last_rows(agents: np.ndarray) -> np.ndarray:
    """The row of each agent's last transition."""
    return -1 - np.unique(agents[::-1], return_index=True)[1]


def count_steps(so_far: np.ndarray, agents: np.ndarray) -> np.ndarray:
    """Add these transitions to `so_far`, the number of steps that each agent has taken."""
    counts = np.bincount(agents, minlength=len(so_far))
    counts[: len(so_far)] += so_far
    return counts


class Stretches(NamedTuple):
    """Flat transitions, cut into stretches. A stretch is one agent's part of one episode."""

    order: np.ndarray  # The rows, sorted by agent. The other arrays have an item for each stretch.
    firsts: np.ndarray  # Places in `order`.
    lengths: np.ndarray
    last_rows: np.ndarray
    agents: np.ndarray
    carry_on: np.ndarray  # Whether it is its agent's first, which may have begun earlier.
    have_ended: np.ndarray

    @classmethod
    def of(cls, agents: np.ndarray, ended: np.ndarray) -> "Stretches":
        order = np.argsort(agents, kind="stable")
        agents, ended = agents[order], ended[order]
        new_agent = np.append(True, agents[1:] != agents[:-1])
        firsts = np.flatnonzero(new_agent | np.append(True, ended[:-1]))
        lasts = np.append(firsts[1:], len(agents)) - 1
        places = order, firsts, lasts - firsts + 1, order[lasts]
        return cls(*places, agents[firsts], new_agent[firsts], ended[lasts])

    def finished(self) -> np.ndarray:
        """The stretches that end an episode, in the order in which they do."""
        found = np.flatnonzero(self.have_ended)
        return found[np.argsort(self.last_rows[found])]


class EpisodeTracker:
    def __init__(self) -> None:
        self.unfinished = np.zeros((0, 2))  # The return and length of each agent's episode so far.

    def add(
        self,
        agents: np.ndarray,
        reward: np.ndarray,
        ended: np.ndarray,
        info: np.ndarray | None = None,
    ) -> Episodes:
        """Take flat transitions, each agent's in order, and return the episodes that they end."""
        if (newcomers := agents.max() + 1 - len(self.unfinished)) > 0:
            self.unfinished = np.concatenate([self.unfinished, np.zeros((newcomers, 2))])
        own = Stretches.of(agents, ended)
        returns = np.add.reduceat(reward[own.order], own.firsts, dtype=np.float64)
        totals = np.stack([returns, own.lengths], axis=1)
        totals[own.carry_on] += self.unfinished[own.agents[own.carry_on]]
        self.unfinished[own.agents] = 0
        self.unfinished[own.agents[~own.have_ended]] = totals[~own.have_ended]

        finished = own.finished()
        rows, totals = own.last_rows[finished], totals[finished]
        last_info = no_info(len(rows)) if info is None else info[rows]
        if info is not None:
            totals[:, 0] += [own.get(PAID_BEFORE, 0.0) if own else 0.0 for own in last_info]
        return Episodes(rows, totals[:, 0], totals[:, 1].astype(np.int64), last_info)
