"""Measures what limits are about: the cost of each episode, and the changes of its actions."""

from collections.abc import Mapping

import numpy as np

from canter.collect.episodes import Episodes, EpisodeTracker, Stretches
from canter.envs.results import COST_KEY, EPISODE_CHANGE, EPISODE_COST
from canter.envs.wrapping import AMOUNTS


class Meter:
    """It takes flat transitions, each agent's in order, across any number of calls."""

    def __init__(self, action_repeat: int = 1) -> None:
        """Each of its transitions stands for so many steps."""
        self._costs, self._changes, self._repeat = EpisodeTracker(), EpisodeTracker(), action_repeat
        self._last: dict[int, np.ndarray] = {}  # The amounts of each agent that is in an episode.
        self.changes = np.zeros(0)  # Those of the latest call's steps that follow another.

    def measured(
        self,
        episodes: Episodes,
        agents: np.ndarray,
        ended: np.ndarray,
        extras: Mapping[str, np.ndarray],
    ) -> Episodes:
        """The episodes that these transitions end, with their figures among their `info`."""
        figures = {}
        if COST_KEY in extras:
            figures[EPISODE_COST] = self._costs.add(agents, extras[COST_KEY], ended).returns
        if AMOUNTS in extras:
            changes = self._changes_in(agents, ended, extras[AMOUNTS]) / self._repeat
            self.changes = changes[~np.isnan(changes)]
            totals = self._changes.add(agents, np.nan_to_num(changes), ended)
            figures[EPISODE_CHANGE] = totals.returns / np.maximum(totals.lengths - 1, 1)
        info = episodes.info.copy()
        for row in range(len(info)):
            info[row] = (info[row] or {}) | {name: float(own[row]) for name, own in figures.items()}
        return episodes._replace(info=info)

    def costs_so_far(self, agents: np.ndarray) -> np.ndarray:
        """Of these agents' unfinished episodes."""
        return self._costs.unfinished[np.unique(agents), 0]

    def forget(self, agents: np.ndarray) -> None:
        for tracker in (self._costs, self._changes):
            tracker.unfinished[agents[agents < len(tracker.unfinished)]] = 0
        for agent in agents.tolist():
            self._last.pop(agent, None)

    def _changes_in(self, agents: np.ndarray, ended: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        """As a share of the range, from -1 to 1. It is NaN at the first step of an episode."""
        own, before = Stretches.of(agents, ended), np.empty_like(amounts)
        before[own.order] = np.roll(amounts[own.order], 1, axis=0)
        ends = zip(own.agents.tolist(), own.firsts, own.last_rows, own.have_ended, strict=True)
        for agent, first, last, has_ended in ends:
            before[own.order[first]] = self._last.pop(agent, np.nan)
            if not has_ended:
                self._last[agent] = amounts[last]
        return np.abs(amounts - before).mean(axis=1) / 2
