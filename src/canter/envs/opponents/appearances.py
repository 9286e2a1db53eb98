"""Whether two players' observations differ on the whole, so that a policy could tell them apart."""

from collections import defaultdict
from typing import Any

import numpy as np

from canter.policy.spaces import Leaves

_FEWEST_GAMES = 30
_CLEAR = 5.0  # Standard errors. Every number is tried, and none may differ by luck.


class Appearances:
    """A game's mean observation counts as one sample, since its steps depend on each other."""

    def __init__(self) -> None:
        self._in_game: dict[Any, Any] = defaultdict(float)  # By agent: [steps, *sums].
        self._moments: dict[Any, Any] = defaultdict(float)  # By agent: [Σ 1, Σ x, Σ x²].

    def add(self, agent: Any, observation: Leaves) -> None:
        self._in_game[agent] += np.concatenate([[1.0], *map(np.ravel, observation)])

    def end_game(self) -> None:
        for agent, sums in self._in_game.items():
            mean = sums[1:] / sums[0]
            self._moments[agent] += np.stack([np.ones_like(mean), mean, mean**2])
        self._in_game.clear()

    def are_alike(self, first: Any, second: Any) -> bool:
        """Welch's test on each number. False if too few games were played to say."""
        means, squared_error = [], 0.0
        for agent in (first, second):
            if agent not in self._moments or self._moments[agent][0, 0] < _FEWEST_GAMES:
                return False
            games, total, squares = self._moments[agent]
            means.append(total / games)
            squared_error += np.maximum(squares / games - means[-1] ** 2, 0) / (games - 1)
        return bool((np.abs(means[0] - means[1]) <= _CLEAR * np.sqrt(squared_error)).all())
