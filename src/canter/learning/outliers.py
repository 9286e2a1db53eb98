"""Keeps a few wild observations or rewards from dominating a run.

Running statistics never forget, so one reward of -1e10 would shrink all later rewards to 0.
Each number is therefore compared with the range of the ordinary values that came before it. A
rollout without outliers passes through unchanged. A wild reward that comes again may be a rare,
real loss, so from then on it is never made so small that the ordinary rewards outweigh it.

A rollout is screened where it was collected: in NumPy for a Python environment, which saves a
compilation, and inside the compiled loop for a JAX environment.
"""

from typing import Any, NamedTuple

import numpy as np

from canter.collect.transitions import Transitions
from canter.config.common import AlgorithmSettings
from canter.policy.arrays import Array, clip, namespace
from canter.policy.observations import ObservationReader
from canter.policy.spaces import Leaves

# Distances from the middle of the ordinary range, in widths of that range.
_FAR_OBSERVATION = 100.0  # Farther values stay out of the statistics, but are not changed.
_WILD_OBSERVATION = 1000.0  # Farther values are reported too.
_NARROWEST_OBSERVATIONS = 0.01  # A narrower range may be no more than rounding.
# Sizes of rewards, as multiples of the largest ordinary reward.
_WILD_REWARD, _LIMITED_REWARD, _MOST_RECURRING_REWARD = 2000.0, 100.0, 1e6
_OUTWEIGHING = 4.0  # A wild reward that recurs counts as this many times all those in between.
# A goal often pays a round number, however small the other rewards are. So up to this size, the
# outlier threshold is five times higher, and there is none if no reward has been positive yet.
_USUAL_GOAL = 1000.0
# Sums and squares of anything larger could overflow float32, so it never becomes ordinary.
_LARGEST_OBSERVATION, _LARGEST_DISTANCE, _LARGEST_REWARD = 1e20, 1e15, 1e32
_TOO_LARGE_WITHOUT_NORMALIZING = 1e8
_RECURRENCES = 16  # See `patience`.


def patience(settings: AlgorithmSettings) -> int:
    """How many outliers it takes to accept them as part of the task. Copies may fail together."""
    return _RECURRENCES + settings.num_envs


class Outlier(NamedTuple):
    """The first outlier in a rollout's rewards, or in one leaf of its observations."""

    is_found: Array
    index: Array  # Into the flattened rewards, or into [next_observation, observation].
    value: Array

    @classmethod
    def none(cls) -> "Outlier":
        return cls(np.False_, np.int32(0), np.float32(0))

    @classmethod
    def among(cls, values: Array, is_outlier: Array) -> "Outlier":
        index = is_outlier.argmax().astype(np.int32)
        return cls(is_outlier.reshape(-1)[index], index, values.reshape(-1)[index])


class Interval(NamedTuple):
    """The range of ordinary values for each of F features. Each array is [F]."""

    low: Array
    high: Array
    outliers: Array  # The count since outliers were last accepted as ordinary.
    latest: Outlier

    @classmethod
    def empty(cls, size: int) -> "Interval":
        """`low` is above `high` until the interval has seen values."""
        low, high = np.ones(size, np.float32), np.zeros(size, np.float32)
        return cls(low, high, np.zeros(size, np.int32), Outlier.none())

    def including(self, values: Array, is_ordinary: Array) -> "Interval":
        """Widen the interval to cover the ordinary values. Both arguments are [N, F]."""
        xp = namespace(values)
        kept = xp.where(is_ordinary, values, self.low)
        return self._replace(
            low=xp.minimum(self.low, kept.min(axis=0)),
            high=xp.maximum(self.high, kept.max(axis=0)),
        )

    def counting(self, is_far: Array, limit: int) -> tuple["Interval", Array]:
        """Count these outliers. Also returns which features have now had more than `limit`."""
        count = self.outliers + is_far.sum(axis=0, dtype=np.int32)
        left = namespace(is_far).where(count > limit, 0, count)
        return self._replace(outliers=left), count > limit


class Ranges(NamedTuple):
    rewards: Interval
    observations: dict[int, Interval]  # By the index of each leaf that can hold large numbers.
    quiet_steps: Array  # Since the last wild reward, or -1 before the first.
    has_rare_losses: Array  # Whether a wild reward has come again, and was a loss.
    has_clipped: Array  # Whether clip_rewards has ever changed a reward.

    @classmethod
    def empty(cls, reader: ObservationReader) -> "Ranges":
        sizes = dict(reader.number_parts) | _set_columns(reader)
        observations = {
            index: Interval.empty(sizes.get(index, 2))  # An image has its min and its max.
            for index, leaf in enumerate(reader.leaves)
            if leaf.kind == "box" and leaf.size and np.dtype(leaf.dtype).itemsize > 1
        }
        rewards = Interval.empty(1)._replace(low=np.zeros(1, np.float32))
        return cls(
            rewards, observations, np.array(-1, np.float32), np.array(False), np.array(False)
        )

    def after(self, steps: int) -> "Ranges":
        """The ranges after a rollout without wild rewards."""
        quiet = self.quiet_steps
        return self._replace(quiet_steps=namespace(quiet).where(quiet < 0, quiet, quiet + steps))

    def noting_clipped(self, reward: Array) -> "Ranges":
        is_clipped = (abs(reward) > 1).any() | self.has_clipped
        return self._replace(has_clipped=namespace(reward).asarray(is_clipped))

    @property
    def latest(self) -> tuple[Outlier, dict[int, Outlier]]:
        """The last rollout's outliers: in its rewards, and in each leaf of its observations."""
        return self.rewards.latest, {key: leaf.latest for key, leaf in self.observations.items()}

    def hold(self, reader: ObservationReader, rollout: Transitions) -> bool:
        """Whether a NumPy rollout lies within the ranges, so that `screen` can be skipped."""
        for index in self.observations:
            low, high = self._bounds(reader, index)
            for values in (rollout.observation[index], rollout.next_observation[index]):
                if np.count_nonzero((values < low) | (values > high)):
                    return False
        reward = rollout.reward
        return not np.count_nonzero((reward < self.rewards.low) | (reward > self.rewards.high))

    def screen(
        self, reader: ObservationReader, settings: AlgorithmSettings, rollout: Transitions
    ) -> tuple["Ranges", Transitions]:
        """Returns the new ranges, and the rollout to learn from."""
        xp = namespace(rollout.reward)
        ranges, reward = self.after(rollout.reward.size), rollout.reward
        if settings.clip_rewards:
            ranges, reward = ranges.noting_clipped(reward), clip(reward, -1, 1)
        rewards, reward = _screen_rewards(self.rewards, reward, ranges.quiet_steps, settings)
        quiet_steps = xp.where(rewards.latest.is_found, np.float32(0), ranges.quiet_steps)
        is_loss = rewards.latest.is_found & (rewards.latest.value < 0) & (self.quiet_steps >= 0)
        has_losses = xp.asarray(self.has_rare_losses | is_loss)
        ranges = Ranges(rewards, {}, quiet_steps, has_losses, ranges.has_clipped)
        now, after = list(rollout.observation), list(rollout.next_observation)
        for index, before in self.observations.items():
            leaf, is_numbers = reader.leaves[index], index in dict(reader.number_parts)
            is_normalized = reader.normalize and leaf.sensor != "entities"
            # An episode's last observation is only in `after`, and its first only in `now`.
            rows = xp.stack([after[index], now[index]]).reshape(-1, leaf.size)
            is_present = None
            if columns := _set_columns(reader).get(index):  # Padding counts as one of the entities.
                own = next(own for own in reader.layout.sets if index in dict(own.leaves))
                both = rollout.next_observation, rollout.observation
                is_present = xp.concat([own.read(each).is_present for each in both]).reshape(-1, 1)
                rows = rows.reshape(-1, columns)
                rows = xp.where(is_present, rows, rows[is_present.argmax()])
            elif not is_numbers:
                rows = xp.stack([rows.min(axis=1), rows.max(axis=1)], axis=1)
            ranges.observations[index], margin = _screen_observations(
                before, rows, is_normalized, 2 * patience(settings)
            )
            if columns:
                margin = margin.reshape(leaf.shape[1:])
            else:
                margin = margin.reshape(leaf.shape) if is_numbers else margin.max()
            # Normalised values are clipped to ten deviations anyway, as they were for acting.
            for half, leaves in enumerate(() if is_normalized else (after, now)):
                limited = clip(leaves[index], *ranges._bounds(reader, index))
                is_wild = xp.abs(leaves[index] - limited) > margin
                if is_present is not None:
                    by_half = xp.repeat(is_present, columns, axis=1).reshape(2, *is_wild.shape)
                    is_wild &= by_half[half]
                leaves[index] = xp.where(is_wild, limited, leaves[index])
        return ranges, rollout._replace(
            observation=tuple(now), next_observation=tuple(after), reward=reward
        )

    def nearest_ordinary(self, reader: ObservationReader, observation: Leaves) -> Leaves:
        """Clip observations to the ranges, for the statistics. An empty range clips nothing."""
        leaves = list(observation)
        for index in self.observations:
            low, high = self._bounds(reader, index)
            values = leaves[index]
            leaves[index] = namespace(values).where(low <= high, clip(values, low, high), values)
        return tuple(leaves)

    def _bounds(self, reader: ObservationReader, index: int) -> tuple[Array, Array]:
        """A low and a high for each element or column of a leaf, or one pair for an image."""
        interval, shape = self.observations[index], reader.leaves[index].shape
        if index in dict(reader.number_parts):
            return interval.low.reshape(shape), interval.high.reshape(shape)
        if index in _set_columns(reader):
            return interval.low.reshape(shape[1:]), interval.high.reshape(shape[1:])
        return interval.low.min(), interval.high.max()


def _set_columns(reader: ObservationReader) -> dict[int, int]:
    """For each leaf of a set, how many numbers it has in a row."""
    return {
        index: leaf.size // own.rows for own in reader.layout.sets for index, leaf in own.leaves
    }


def _screen_rewards(
    interval: Interval, reward: Array, quiet_steps: Array, settings: AlgorithmSettings
) -> tuple[Interval, Array]:
    """Return the new interval, and the rewards with outliers clipped. Large rewards that recur are
    accepted as part of the task, unless they would drown out all the others."""
    xp, values = namespace(reward), reward.reshape(-1, 1)
    size, known = xp.abs(values), xp.maximum(interval.high, -interval.low)
    # At first, rewards are expected to be about 1, or as much smaller as they prove to be.
    guess = xp.minimum(_typical(size, xp.ones_like(known), _LARGEST_REWARD), 1.0)
    typical = _typical(size, xp.where(known > 0, known, guess), _LARGEST_REWARD)
    width = xp.maximum(known, typical)
    any_positive = (interval.high > 0) | ((values > 0) & (values <= _WILD_REWARD * width)).any()
    goal = xp.where(any_positive, xp.minimum(5 * _WILD_REWARD * width, _USUAL_GOAL), _USUAL_GOAL)
    is_far = size > xp.minimum(xp.maximum(_WILD_REWARD * width, goal), _LARGEST_REWARD)
    interval, is_recurring = interval.counting(is_far, patience(settings))
    reach = xp.where(known > 0, _MOST_RECURRING_REWARD * width, _LARGEST_REWARD)
    is_wild = is_far & ~(is_recurring & (size <= xp.minimum(reach, _LARGEST_REWARD)))
    interval = interval.including(values, ~is_wild)

    largest = xp.maximum(interval.high, -interval.low)
    between = quiet_steps / xp.maximum(is_wild.sum(dtype=np.float32), 1)
    times = clip(xp.asarray(_OUTWEIGHING * between), _LIMITED_REWARD, _MOST_RECURRING_REWARD)
    limit = xp.where(largest > 0, times * largest, 1.0)
    limited = xp.where(is_wild, clip(values, -limit, limit), values)
    if not settings.normalize_rewards:
        is_wild |= size > _TOO_LARGE_WITHOUT_NORMALIZING
    return interval._replace(latest=Outlier.among(values, is_wild)), limited.reshape(reward.shape)


def _screen_observations(
    interval: Interval, values: Array, is_normalized: bool, limit: int
) -> tuple[Interval, Array]:
    """Return the new interval, and how far outside it each feature must be to count as wild.
    `values` is [2 × N, F]: the next observations, and then the observations.

    A wild value may keep coming, as 1e9 for "nothing in sight" does. It stays out of the range, or
    the real readings could not be told apart, unless the feature has moved there for good.
    """
    xp = namespace(values)
    first, middle, last = (
        xp.where(xp.abs(row) < _LARGEST_OBSERVATION, row, 0.0)
        for row in (values[0], values[len(values) // 4], values[len(values) // 2 - 1])
    )
    median = clip(middle, xp.minimum(first, last), xp.maximum(first, last))
    is_empty = interval.low > interval.high
    interval = interval._replace(
        low=xp.where(is_empty, median, interval.low), high=xp.where(is_empty, median, interval.high)
    )
    center, known = (interval.low + interval.high) / 2, interval.high - interval.low
    # A feature that has never changed has no range. Guess from its size and the others' ranges.
    guess = xp.maximum(xp.abs(center), xp.maximum(known.max(), 1.0))
    distance = xp.abs(values - center)
    typical = _typical(distance, xp.where(known > 0, known, guess), _LARGEST_DISTANCE)
    width = xp.maximum(known, typical)
    margin = _WILD_OBSERVATION * xp.maximum(width, _NARROWEST_OBSERVATIONS)
    margin = xp.minimum(margin, _LARGEST_DISTANCE)

    is_far = distance > xp.minimum(_FAR_OBSERVATION * width, _LARGEST_DISTANCE)
    interval, is_recurring = interval.counting(is_far, limit)
    has_moved = is_far.all(axis=0)
    reach = xp.where(has_moved, _LARGEST_DISTANCE, xp.maximum(margin, _WILD_OBSERVATION))
    is_far &= ~(is_recurring & (distance <= reach))
    is_wild = is_far & (distance > margin)
    if not is_normalized:
        is_wild |= xp.abs(values) > _TOO_LARGE_WITHOUT_NORMALIZING
    interval = interval.including(values, ~is_far)
    return interval._replace(latest=Outlier.among(values, is_wild)), margin


def _typical(sizes: Array, expected: Array, largest: float) -> Array:
    """[F] from [N, F]: the geometric mean of the positive sizes, which outliers hardly move.

    `expected` counts as eight more samples. A median would need a sort, which is slow in XLA.
    """
    xp = namespace(sizes)
    counts = (sizes > 0) & (sizes <= largest)
    total = xp.log(xp.where(counts, sizes, 1.0)).sum(axis=0) + 8 * xp.log(expected)
    return xp.exp(total / (counts.sum(axis=0) + 8)).astype(sizes.dtype)


def with_ranges(state: Any, ranges: Ranges) -> Any:
    """Return an algorithm's state, with these ranges in its normaliser."""
    return state._replace(normalizer=state.normalizer._replace(ranges=ranges))
