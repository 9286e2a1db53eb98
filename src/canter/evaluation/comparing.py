"""Compares two ways of playing the same episodes, such as sampling and the likeliest action."""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean, pstdev, stdev
from typing import NamedTuple

from canter.evaluation.scoring import Evaluation
from canter.policy.policy import Policy

Policies = Mapping[str, Policy]
# Plays so many episodes, after leaving out so many. The same numbers give the same episodes.
Play = Callable[[Policies, int, int], Evaluation]

_FEWEST_GAMES, _CLEAR = 8, 2.5  # A clear lead takes that many games, and standard errors.
# A policy that gets stuck in one episode of many trails by one standard error.
_PROMISING = 0.9
_MATERIAL = 0.1  # A share of the returns.
_MOST_DOUBLINGS = 4


class Comparison(NamedTuple):
    """The returns of each game."""

    usual: Sequence[float]
    other: Sequence[float]
    risk: float = 0.0  # The mean cost of losses so rare that these games may have missed them.
    # Where either way may be over a limit, whether the other way is less so. That settles it.
    is_safer: bool | None = None

    @classmethod
    def of(cls, usual: Evaluation, other: Evaluation, risk: float) -> "Comparison":
        count = min(len(usual._by_game), len(other._by_game))
        is_over = any(own.limits and own.limits.excess for own in (usual, other))
        is_safer = other._merit > usual._merit if is_over else None
        return cls(usual._by_game[:count], other._by_game[:count], risk, is_safer)

    @property
    def lead(self) -> float:
        """Of the other way, in standard errors of the paired differences."""
        gains = [other - usual for usual, other in zip(self.usual, self.other, strict=True)]
        if (mean := fmean(gains)) == 0:
            return 0.0
        error = stdev(gains) / math.sqrt(len(gains)) if len(gains) > 1 else 0.0
        return mean / error if error else math.copysign(math.inf, mean)

    @property
    def is_clear(self) -> bool:
        """Whether the other way is clearly better."""
        if self.is_safer is not None:
            return self.is_safer
        return len(self.usual) >= _FEWEST_GAMES and self.lead > _CLEAR and self.matters

    @property
    def matters(self) -> bool:
        """Whether the other way's lead is large beside the returns, or beside their spread."""
        usual, other = fmean(self.usual), fmean(self.other)
        least = min(_MATERIAL * max(abs(usual), abs(other)), pstdev(self.other))
        return other - usual > max(least, self.risk)


def compare(
    play: Play, usual: Policies, other: Policies, episodes: int, steps: int, risk: float
) -> Comparison:
    """Play `episodes` each way, and more while the other way leads but not clearly.

    Once there are enough games to judge by, it gives up when it has spent `steps`.
    """
    found, played = Comparison((), ()), 0
    for _ in range(_MOST_DOUBLINGS + 1):
        scores = [play(policies, played or episodes, played) for policies in (usual, other)]
        latest, played = Comparison.of(scores[0], scores[1], risk), played + (played or episodes)
        if latest.is_safer is not None:
            return latest
        found = Comparison((*found.usual, *latest.usual), (*found.other, *latest.other), risk)
        steps -= sum(sum(score.lengths) for score in scores)
        is_promising = found.lead >= _PROMISING and found.matters
        if found.is_clear or not is_promising or (steps < 0 and played >= 4 * _FEWEST_GAMES):
            break
    return found


def forced(policies: Policies, deterministic: bool | None) -> dict[str, Policy]:
    return {name: policy._forced(deterministic) for name, policy in policies.items()}
