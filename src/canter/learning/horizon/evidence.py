"""What episodes can show about the horizon, 1 / (1 - γ), that their task needs.

A long horizon is never wrong, but it learns more slowly. So each test here looks for a sign that a
short one would mislead. Those named `for_` return a horizon that would not, or 0 without a sign.
"""

import math

import numpy as np

from canter.learning.horizon.profiles import EDGES, Profiles

REACH = 3  # A horizon of this many times a delay keeps 72% of the delayed reward.
_CLEAR = 3.0  # Standard errors.
# To matter, a shift of reward must be these shares of the returns' spread, and of their size.
_OF_SPREAD, _OF_SIZE = 0.3, 0.05
_SWINGS_FROM = 32  # Steps. The spans before this are too narrow for a swing to outlast them.
_UNDONE, _LASTING = 0.7, 2.5  # Ratios of variances.
_PLAINLY = 0.08  # A share of the returns' size.
_CONFLICT = -0.3  # A correlation.
_FEWEST_TO_CORRELATE = 16  # Episodes.


def for_uneven_rewards(episodes: Profiles, each: float) -> float:
    """Discounting does no harm where an episode pays at a steady rate: its first steps then stand
    for the rest. It misleads where the reward comes late, or where early gains are given back.

    `each` is how many episodes each agent has played.
    """
    returns, ahead_of_steady = episodes.returns, _ahead_of_steady(episodes)
    shift = ahead_of_steady.mean(axis=0)
    certain = np.abs(shift) - _CLEAR * ahead_of_steady.std(axis=0) / math.sqrt(len(returns))
    # An agent that learns during an episode earns more at its end, which looks like a late reward.
    # With more episodes, that becomes small beside the gain from one to another.
    if_late = max(_OF_SPREAD, 1 / each) if each >= 2 else math.inf
    spread = np.abs(returns - np.median(returns)).mean()  # A deviation would hide a rare reward.
    least = np.where(shift < 0, if_late, _OF_SPREAD) * (spread + 1e-30)
    if (certain <= np.maximum(least, _OF_SIZE * np.abs(returns).mean())).all():
        return 0.0
    # A reward after d steps makes a triangle, whose area over its height is d / 2.
    return REACH * 2 * float(np.trapezoid(np.abs(shift), EDGES) / np.abs(shift).max())


def for_conflict(episodes: Profiles, horizon: float) -> float:
    """`horizon` misleads if the episodes that it rates higher have the lower returns.

    Luck that lifts a whole episode can hide that. It then still shows in what learning has changed.
    """
    ends = np.minimum(np.append(EDGES[1:], EDGES[-1]), episodes.lengths[:, None])
    discounted = (episodes.rewards * (1 - 1 / horizon) ** ((EDGES + ends - 1) / 2).clip(0)).sum(1)
    returns = episodes.returns
    rounding = 1e-5 * np.abs(episodes.rewards).sum(axis=1).max()
    if len(returns) < _FEWEST_TO_CORRELATE or min(returns.std(), discounted.std()) <= rounding:
        return 0.0
    # Fisher's transform of a correlation has a standard error of 1 / √(n - 3). Its tails are
    # heavy where returns are not normal, and one false alarm would last for the whole run.
    clear = math.tanh(-(_CLEAR + 1) / math.sqrt(len(returns) - 3))
    is_conflict = np.corrcoef(discounted, returns)[0, 1] < min(clear, _CONFLICT)
    is_conflict |= _rise(returns) < -_CLEAR and _rise(discounted) > _CLEAR
    return REACH * episodes.typical_length if is_conflict else 0.0


def undoes_its_gains(episodes: Profiles) -> bool:
    """Whether the rewards look like swings, such as those of a limb, which swinging back undoes.
    A short horizon counts the swing out, and teaches a policy to swing once and hold still.
    """
    return _whole_to_parts(episodes.rewards[:, EDGES >= _SWINGS_FROM]) < _UNDONE


def foretells_its_rewards(episodes: Profiles) -> bool:
    """Whether an episode that pays well now goes on doing so, as where the reward is a distance.
    Rewards that come in lumps say little of the next ones, and need the whole horizon."""
    return _whole_to_parts(episodes.rewards) > _LASTING


def is_plainly_steady(episodes: Profiles) -> bool:
    """Whether there is so little sign of uneven rewards that more episodes would not show any."""
    shift, size = _ahead_of_steady(episodes).mean(axis=0), np.abs(episodes.returns).mean()
    return bool(np.abs(shift).max() < _PLAINLY * size)


def _ahead_of_steady(episodes: Profiles) -> np.ndarray:
    """[episodes, edges]: the reward so far, less what the episode's own steady rate would give."""
    so_far = episodes.rewards.cumsum(axis=1) - episodes.rewards
    return so_far - episodes.returns[:, None] * np.minimum(EDGES / episodes.lengths[:, None], 1)


def _whole_to_parts(rewards: np.ndarray) -> float:
    """The variance of a sum, over the sum of its parts' variances. Independent parts give 1."""
    parts = np.diff(rewards, axis=0)  # Between neighbouring episodes, which leaves out learning.
    total = float((parts**2).sum())
    return float((parts.sum(axis=1) ** 2).sum()) / total if total else 1.0


def _rise(values: np.ndarray) -> float:
    """From the first third to the last, in standard errors."""
    first, _, last = np.array_split(values, 3)
    error = math.sqrt(first.var(ddof=1) / len(first) + last.var(ddof=1) / len(last))
    return float((last.mean() - first.mean()) / (error + 1e-3 * values.std()))
