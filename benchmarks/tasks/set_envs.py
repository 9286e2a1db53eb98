"""Tasks about a set of things, each with the rule that people use for it."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class Queue(gymnasium.Env):
    """Jobs wait for one machine, and each costs its weight for as long as it waits. The order that
    costs least is Smith's (1956): the highest weight for each unit of time goes first."""

    def __init__(self, jobs: int = 8, form: str = "table") -> None:
        """`form` is "table", "sequence" or "stacked"."""
        self._count, self._form, job = jobs, form, spaces.Box(0, 1, (2,))
        self.action_space = spaces.Discrete(jobs)
        self.observation_space = spaces.Sequence(job, stack=form == "stacked")
        if form == "table":
            self.observation_space = spaces.Box(0, 1, (jobs, 2))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._jobs = self.np_random.uniform(0.1, 1, (self._count, 2)).astype(np.float32)
        return self._observe(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        if action >= len(self._jobs):
            return self._observe(), -float(self._count**2), True, False, {}
        cost = self._jobs[action, 0] * self._jobs[:, 1].sum()
        self._jobs = np.delete(self._jobs, action, axis=0)
        return self._observe(), -float(cost), not len(self._jobs), False, {}

    def _observe(self) -> Any:
        if self._form == "table":
            return np.pad(self._jobs, ((0, self._count - len(self._jobs)), (0, 0)))
        return self._jobs.copy() if self._form == "stacked" else tuple(self._jobs.copy())


def smith(observation: Any) -> int:
    times, weights = np.reshape(observation, (-1, 2)).T
    return int(np.argmax(weights / np.maximum(times, 1e-9)))


class Neighbours(gymnasium.Env):
    """One step: pick the node of a random graph whose incoming edges weigh most. Its nodes have
    nothing to tell them apart, so only the edges can."""

    def __init__(self, nodes: int = 8) -> None:
        self._count, self.action_space = nodes, spaces.Discrete(nodes)
        self.observation_space = spaces.Graph(spaces.Box(0, 1, (1,)), spaces.Box(0, 1, (1,)))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        links = self.np_random.integers(self._count, size=(2 * self._count, 2))
        weights = self.np_random.random((len(links), 1), np.float32)
        self._graph = spaces.GraphInstance(np.ones((self._count, 1), np.float32), weights, links)
        return self._graph, {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        """It pays the chosen node's share of the best one's weight."""
        sums = np.bincount(self._graph.edge_links[:, 1], self._graph.edges[:, 0], self._count)
        return self._graph, float(sums[action] / sums.max()), True, False, {}
