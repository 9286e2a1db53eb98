"""Keeps a few wild observations or rewards from ruling a run.

Running statistics never forget, so one reward of -1e10 would shrink every later one to nothing.
Each number is therefore held against the range of the ordinary values that came before it. A
rollout without outliers passes through unchanged.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from canter.collect.transitions import Transitions
from canter.config.settings import AlgorithmSettings
from canter.policy.arrays import Array
from canter.policy.observations import ObservationReader
from canter.policy.spaces import Leaves

# Distances from the middle of the ordinary range, in widths of that range.
_FAR_OBSERVATION = 100.0  # It is left out of the statistics, which changes no data.
_WILD_OBSERVATION = 1000.0  # It is reported too.
_NARROWEST_OBSERVATIONS = 0.01  # A narrower range may be no more than rounding.
# Sizes of rewards, as multiples of the largest ordinary one.
_WILD_REWARD, _LIMITED_REWARD, _MOST_RECURRING_REWARD = 2000.0, 100.0, 1e6
# A goal is often worth a round number, however small the costs and hints on the way there are. So
# up to this size, a reward may be five times wilder, or any size if there have only been costs.
_USUAL_PRIZE = 1000.0
# Sums and squares of anything larger could overflow float32, so it never becomes ordinary.
_LARGEST_OBSERVATION, _LARGEST_DISTANCE, _LARGEST_REWARD = 1e20, 1e15, 1e32
_TOO_LARGE_WITHOUT_NORMALIZING = 1e8
_RECURRENCES = 16


def patience(settings: AlgorithmSettings) -> int:
    """After this many, outliers are taken to be part of the task. Copies may err together."""
    return _RECURRENCES + settings.num_envs


class Outlier(NamedTuple):
    """The first that a rollout has in its rewards, or in one leaf of its observations."""

    is_found: Array
    index: Array  # In the flattened rewards, or in the next observations and then the others.
    value: Array

    @classmethod
    def none(cls) -> "Outlier":
        return cls(np.False_, np.int32(0), np.float32(0))

    @classmethod
    def among(cls, values: Array, is_outlier: Array) -> "Outlier":
        index = is_outlier.argmax()
        return cls(is_outlier.reshape(-1)[index], index, jnp.ravel(values)[index])


class Range(NamedTuple):
    """Of the ordinary values of F numbers. Each array is [F]."""

    low: Array
    high: Array
    outliers: Array  # How many there have been since some were last accepted.
    latest: Outlier

    @classmethod
    def empty(cls, size: int) -> "Range":
        """Its low is above its high until it has seen values."""
        low, high = np.ones(size, np.float32), np.zeros(size, np.float32)
        return cls(low, high, np.zeros(size, np.int32), Outlier.none())

    def including(self, values: Array, is_ordinary: Array) -> "Range":
        """Both are [N, F]."""
        kept = jnp.where(is_ordinary, values, self.low)
        return self._replace(
            low=jnp.minimum(self.low, kept.min(axis=0)),
            high=jnp.maximum(self.high, kept.max(axis=0)),
        )

    def counting(self, is_far: Array, limit: int) -> tuple["Range", Array]:
        """Also returns which of the numbers have now had more than `limit` outliers."""
        count = self.outliers + is_far.sum(axis=0)
        return self._replace(outliers=jnp.where(count > limit, 0, count)), count > limit


class Ranges(NamedTuple):
    rewards: Range
    observations: dict[int, Range]  # By the index of each leaf that can hold large numbers.

    @classmethod
    def empty(cls, reader: ObservationReader) -> "Ranges":
        sizes = dict(reader.number_parts)
        observations = {
            index: Range.empty(sizes.get(index, 2))  # An image has its least and its most.
            for index, leaf in enumerate(reader.leaves)
            if leaf.kind == "box" and leaf.size and np.dtype(leaf.dtype).itemsize > 1
        }
        return cls(Range.empty(1)._replace(low=np.zeros(1, np.float32)), observations)

    @property
    def latest(self) -> tuple[Outlier, dict[int, Outlier]]:
        """Those of the last rollout: in its rewards, and in each leaf."""
        return self.rewards.latest, {index: own.latest for index, own in self.observations.items()}

    def has_outlier(self) -> Array:
        found = [own.latest.is_found for own in (self.rewards, *self.observations.values())]
        return jnp.stack(found).any()

    def screen(
        self, reader: ObservationReader, settings: AlgorithmSettings, rollout: Transitions
    ) -> tuple["Ranges", Transitions, Leaves]:
        """Returns the new ranges, the rollout to learn from, and the observations to count into
        the statistics."""
        rewards, reward = _screen_rewards(self.rewards, rollout.reward, settings)
        now, after = list(rollout.observation), list(rollout.next_observation)
        counted, observations = list(now), {}
        for index, before in self.observations.items():
            leaf, is_numbers = reader.leaves[index], index in dict(reader.number_parts)
            is_normalized = reader.normalize and leaf.sensor != "entities"
            # An episode's last observation is only among the one, and its first among the other.
            rows = jnp.stack([after[index], now[index]]).reshape(-1, leaf.size)
            if not is_numbers:
                rows = jnp.stack([rows.min(axis=1), rows.max(axis=1)], axis=1)
            own, margin = _screen_observations(before, rows, is_normalized, 2 * patience(settings))
            if is_numbers:
                low, high, margin = (each.reshape(leaf.shape) for each in (*own[:2], margin))
            else:
                low, high, margin = own.low.min(), own.high.max(), margin.max()
            observations[index], counted[index] = own, jnp.clip(now[index], low, high)
            # A normalised number is limited to ten deviations anyway, as it was for acting.
            for leaves in () if is_normalized else (now, after):
                limited = jnp.clip(leaves[index], low, high)
                is_wild = jnp.abs(leaves[index] - limited) > margin
                leaves[index] = jnp.where(is_wild, limited, leaves[index])
        rollout = rollout._replace(
            observation=tuple(now), next_observation=tuple(after), reward=reward
        )
        return Ranges(rewards, observations), rollout, tuple(counted)


def _screen_rewards(own: Range, reward: Array, settings: AlgorithmSettings) -> tuple[Range, Array]:
    """Large rewards that keep coming are what the task is about, unless they would leave nothing
    of the others."""
    values = reward.reshape(-1, 1)
    size, known = jnp.abs(values), jnp.maximum(own.high, -own.low)
    # At first, rewards are expected to be about 1, or as much smaller as they prove to be.
    guess = jnp.minimum(_typical(size, jnp.ones(1), _LARGEST_REWARD), 1.0)
    typical = _typical(size, jnp.where(known > 0, known, guess), _LARGEST_REWARD)
    width = jnp.maximum(known, typical)
    is_paid = (own.high > 0) | ((values > 0) & (values <= _WILD_REWARD * width)).any()
    prize = jnp.where(is_paid, jnp.minimum(5 * _WILD_REWARD * width, _USUAL_PRIZE), _USUAL_PRIZE)
    is_far = size > jnp.minimum(jnp.maximum(_WILD_REWARD * width, prize), _LARGEST_REWARD)
    own, is_recurring = own.counting(is_far, patience(settings))
    reach = jnp.where(known > 0, _MOST_RECURRING_REWARD * width, _LARGEST_REWARD)
    is_wild = is_far & ~(is_recurring & (size <= jnp.minimum(reach, _LARGEST_REWARD)))
    own = own.including(values, ~is_wild)

    largest = jnp.maximum(own.high, -own.low)
    limit = jnp.where(largest > 0, _LIMITED_REWARD * largest, 1.0)
    limited = jnp.where(is_wild, jnp.clip(values, -limit, limit), values)
    if not settings.normalize_rewards:
        is_wild |= size > _TOO_LARGE_WITHOUT_NORMALIZING
    return own._replace(latest=Outlier.among(values, is_wild)), limited.reshape(reward.shape)


def _screen_observations(
    own: Range, values: Array, is_normalized: bool, limit: int
) -> tuple[Range, Array]:
    """`values` is [2 × N, F]: the next observations, and then the others, which mostly repeat them.
    Also returns how far from its range each number must be to be wild.

    A wild value may keep coming, as 1e9 for "nothing in sight" does. It stays out of the range, or
    the real readings could not be told apart, unless the number has moved there for good.
    """
    first, middle, last = (
        jnp.where(jnp.abs(row) < _LARGEST_OBSERVATION, row, 0.0)
        for row in (values[0], values[len(values) // 4], values[len(values) // 2 - 1])
    )
    median = jnp.clip(middle, jnp.minimum(first, last), jnp.maximum(first, last))
    is_empty = own.low > own.high
    own = own._replace(
        low=jnp.where(is_empty, median, own.low), high=jnp.where(is_empty, median, own.high)
    )
    center, known = (own.low + own.high) / 2, own.high - own.low
    # Of a number that has never changed, nothing is known but its size and its neighbours' ranges.
    guess = jnp.maximum(jnp.abs(center), jnp.maximum(known.max(), 1.0))
    distance = jnp.abs(values - center)
    typical = _typical(distance, jnp.where(known > 0, known, guess), _LARGEST_DISTANCE)
    width = jnp.maximum(known, typical)
    margin = _WILD_OBSERVATION * jnp.maximum(width, _NARROWEST_OBSERVATIONS)
    margin = jnp.minimum(margin, _LARGEST_DISTANCE)

    is_far = distance > jnp.minimum(_FAR_OBSERVATION * width, _LARGEST_DISTANCE)
    own, is_recurring = own.counting(is_far, limit)
    has_moved = is_far.all(axis=0)
    reach = jnp.where(has_moved, _LARGEST_DISTANCE, jnp.maximum(margin, _WILD_OBSERVATION))
    is_far &= ~(is_recurring & (distance <= reach))
    is_wild = is_far & (distance > margin)
    if not is_normalized:
        is_wild |= jnp.abs(values) > _TOO_LARGE_WITHOUT_NORMALIZING
    return own.including(values, ~is_far)._replace(latest=Outlier.among(values, is_wild)), margin


def _typical(sizes: Array, expected: Array, largest: float) -> Array:
    """[F] from [N, F]: the geometric mean of the sizes above 0, which a few huge ones hardly move.

    `expected` counts as eight more of them. A median would need a sort, which is slow in XLA.
    """
    counts = (sizes > 0) & (sizes <= largest)
    total = jnp.log(jnp.where(counts, sizes, 1.0)).sum(axis=0) + 8 * jnp.log(expected)
    return jnp.exp(total / (counts.sum(axis=0) + 8))
