"""How a game pays, as far as random play has shown. Returns count from a position to the end."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from canter.search.playouts import Visit


class Payoffs(NamedTuple):
    lowest: float
    highest: float
    are_plain: bool  # Whether it pays only a win, a draw or a loss, at its end.
    # [movers, players]: each one's return is about intercept + slope × the mover's.
    intercepts: np.ndarray
    slopes: np.ndarray

    @property
    def span(self) -> float:
        return self.highest - self.lowest

    @property
    def win(self) -> float:
        """The least return that counts as the highest, for all its rounding."""
        return self.highest - 1e-6 * self.span


def payoffs_in(games: Sequence[Sequence[Visit]], players: int) -> Payoffs:
    whole = [game for game in games if game and game[-1].is_last]
    movers = np.array([visit.position.player for game in whole for visit in reversed(game)])
    returns = np.vstack(
        [np.zeros((0, players))]
        + [np.cumsum([visit.rewards for visit in reversed(game)], axis=0) for game in whole]
    )
    values = np.unique(returns.astype(np.float32)).tolist()
    pays_early = any(visit.rewards.any() and not visit.is_last for game in games for visit in game)
    lowest, highest = (values[0], values[-1]) if len(values) > 1 else (-1.0, 1.0)
    # A policy values only the mover's position. Where random play says nothing of the others',
    # what the mover wins is taken to be their loss.
    intercepts, slopes = np.zeros((players, players)), np.eye(players)
    slopes -= (1 - slopes) / max(players - 1, 1)
    for mover in range(players):
        rows = returns[movers == mover]
        if len(rows) and np.ptp(rows[:, mover]) > 1e-6 * (highest - lowest):
            slopes[mover], intercepts[mover] = np.polyfit(rows[:, mover], rows, 1)
    return Payoffs(lowest, highest, 2 <= len(values) <= 3 and not pays_early, intercepts, slopes)
