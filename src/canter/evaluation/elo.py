"""From the results of games to Elo ratings, with intervals."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

MEAN_RATING = 1200.0
_ELO = 400 / math.log(10)  # Points for each unit of log-odds.
_RESAMPLES = 400


class Rating(NamedTuple):
    player: str
    rating: float
    low: float  # Of its 95% interval.
    high: float
    score: float  # Its share of the points in all its games. A draw is half a point.


def ratings_of(
    names: Sequence[str], scores: Mapping[tuple[int, int], Sequence[float]]
) -> list[Rating]:
    """`scores[i, j]` has player i's points in each game against player j.

    Each player also gets half a win and half a loss, spread over its rivals, so that one who won
    every game has a finite rating. The intervals are by the Bayesian bootstrap.
    """
    rng, count = np.random.default_rng(0), len(names)
    points = np.zeros((1 + _RESAMPLES, count, count))
    for (first, second), own in scores.items():
        results = np.array([*own, 0, 1])
        weights = np.array([1.0] * len(own) + [0.5 / (count - 1)] * 2)
        shares = np.vstack([weights / weights.sum(), rng.dirichlet(weights, _RESAMPLES)]) @ results
        shares = shares.clip(1e-3 / len(own) / count, 1 - 1e-3 / len(own) / count)
        points[:, first, second] = weights.sum() * shares
        points[:, second, first] = weights.sum() * (1 - shares)
    found = MEAN_RATING + _ELO * _strengths(points)
    low, high = np.percentile(found[1:], (2.5, 97.5), axis=0)

    def share(player: int) -> float:
        won = [
            own if player == pair[0] else 1 - own
            for pair in scores
            if player in pair
            for own in scores[pair]
        ]
        return float(np.mean(won))

    figures = zip(names, found[0].tolist(), low.tolist(), high.tolist(), strict=True)
    return [Rating(*own, share(player)) for player, own in enumerate(figures)]


def _strengths(points: np.ndarray) -> np.ndarray:
    """The Bradley-Terry model's log-strengths, by Zermelo's iteration as Newman (2023) has it."""
    strengths, lost = np.ones(points.shape[:-1]), points.swapaxes(-1, -2)
    for _ in range(200):
        sums = strengths[..., None] + strengths[..., None, :]
        wanted = (points * strengths[..., None, :] / sums).sum(-1) / (lost / sums).sum(-1)
        strengths = np.sqrt(strengths * wanted)  # All move at once, so a whole step would swing.
    return np.log(strengths) - np.log(strengths).mean(axis=-1, keepdims=True)
