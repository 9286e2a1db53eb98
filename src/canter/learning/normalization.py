"""Running statistics of observations and returns. Only the learner updates them."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from canter.collect.transitions import Transitions
from canter.config.common import AlgorithmSettings
from canter.learning.outliers import Ranges
from canter.learning.returns import running_returns
from canter.policy.arrays import Array, Parameters, namespace
from canter.policy.critics import UNIT
from canter.policy.observations import NUMBERS, ObservationReader
from canter.policy.spaces import Leaves

# A critic with `bounds_returns` can predict normalised returns up to this size. The returns seen
# are kept within half of it, which leaves room for better ones and for entropy.
RETURN_LIMIT = 5.0
_SPIKE = 10  # A distance from the other recorded values, in widths of their range.


def _sparse_factor(density: Array) -> Array:
    """√(p / (1 - p)), and at most 1, for a number that is other than 0 with probability p."""
    odds = (density + 1e-9) / (1 - density + 1e-9)
    return namespace(density).minimum(odds, 1) ** 0.5


class Moments(NamedTuple):
    count: Array
    mean: Array
    variance: Array
    density: Array | None = None  # With sparse_scaling: the share of values that are not 0.

    @classmethod
    def empty(cls, *shape: int, is_sparse: bool = False) -> "Moments":
        mean, variance = np.zeros(shape, np.float32), np.ones(shape, np.float32)
        return cls(np.float32(0), mean, variance, variance.copy() if is_sparse else None)

    @property
    def scale(self) -> Array:
        """1 / σ. That would magnify a number that is nearly always 0, such as a contact force,
        until it drowned out the others. So its rare values are brought to about ±1."""
        # The floor grows with the mean, so that float32's rounding is not taken for a signal.
        scale = (self.variance + (1e-6 * self.mean) ** 2 + 1e-16) ** -0.5
        if self.density is None:
            return scale
        return scale * _sparse_factor(self.density)

    def add(self, batch: Array, is_counted: Array = None) -> "Moments":
        """Merge a batch [N, ...], or some of its rows (Chan, Golub and LeVeque 1979)."""
        # Subtracting one of the rows gives a constant feature a variance of exactly 0.
        if is_counted is None:
            size, first = len(batch), batch[0]
            mean, spread = (batch - first).mean(axis=0), (batch - first).var(axis=0)
            share = size / (self.count + size)
        else:
            size, first = is_counted.sum(dtype=np.float32), batch[is_counted.argmax()]
            weights = is_counted[:, None] / namespace(batch).maximum(size, 1)
            mean = (weights * (batch - first)).sum(axis=0)
            spread = (weights * (batch - first - mean) ** 2).sum(axis=0)
            share = size / namespace(batch).maximum(self.count + size, 1)
        count, shift = self.count + size, first - self.mean + mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * spread
        density = self.density
        if density is not None:
            density = density + share * ((batch != 0).mean(axis=0, dtype=np.float32) - density)
        return Moments(count, self.mean + share * shift, variance, density)


class RootMeanSquare(NamedTuple):
    count: Array
    value: Array

    @classmethod
    def empty(cls) -> "RootMeanSquare":
        return cls(np.float32(0), np.float32(0))

    def add(self, batch: Array, size: Array = None) -> "RootMeanSquare":
        """With a `size`, only so many of the values count, and the others are 0."""
        count = self.count + (batch.size if size is None else size)
        share = batch.size / jnp.maximum(count, 1)
        kept = 1 - share if size is None else self.count / jnp.maximum(count, 1)
        # Dividing by the largest value keeps the squares from overflowing or underflowing.
        unit = jnp.maximum(jnp.maximum(self.value, jnp.abs(batch).max()), 1e-37)
        square = kept * (self.value / unit) ** 2 + share * ((batch / unit) ** 2).mean()
        return RootMeanSquare(count, unit * jnp.sqrt(square))


class Normalizer(NamedTuple):
    observations: dict[str, Moments]
    returns: RootMeanSquare | None
    running_return: Array  # Each agent's discounted return so far.
    ranges: Ranges
    returns_peak: Array | None = None  # With `bounds_returns`: the largest size so far.

    @classmethod
    def empty(
        cls, reader: ObservationReader, settings: AlgorithmSettings, agents: int
    ) -> "Normalizer":
        return cls(
            {
                name: Moments.empty(size, is_sparse=settings.sparse_scaling and name == NUMBERS)
                for name, size in reader.statistic_sizes.items()
            },
            RootMeanSquare.empty() if settings.normalize_rewards else None,
            np.zeros(agents, np.float32),
            Ranges.empty(reader),
            np.float32(0) if settings.bounds_returns else None,
        )

    def add(
        self, reader: ObservationReader, settings: AlgorithmSettings, rollout: Transitions
    ) -> tuple["Normalizer", Transitions]:
        """Add a screened rollout to the statistics. Also returns the rollout, with its rewards
        clipped or scaled as the settings ask, but not yet normalised."""
        observations, returns, running_return, ranges, peak = self
        if settings.clip_rewards:  # A twin's rollouts are not screened.
            ranges = ranges.noting_clipped(rollout.reward)
            rollout = rollout._replace(reward=rollout.reward.clip(-1, 1))
        counted = ranges.nearest_ordinary(reader, rollout.observation)
        samples = reader.statistic_samples(counted) if observations else {}
        rows = reader.counted_samples(rollout.observation)
        observations = {
            name: own.add(samples[name], rows.get(name)) for name, own in observations.items()
        }
        if returns is None:
            rollout = rollout._replace(reward=rollout.reward * settings.reward_scale)
        else:
            running_return, seen = running_returns(
                running_return, rollout.reward, rollout.ended, settings.discount, rollout.agent
            )
            returns = returns.add(seen)
            peak = None if peak is None else jnp.maximum(peak, jnp.abs(seen).max())
        return Normalizer(observations, returns, running_return, ranges, peak), rollout

    def with_room_for(self, value: Array) -> "Normalizer":
        """Count `value` among the returns that must stay within the limit. NaN counts as 0."""
        if self.returns_peak is None:
            return self
        return self._replace(returns_peak=jnp.fmax(self.returns_peak, jnp.abs(value)))

    def weights(self) -> Parameters:
        """The observation means and scales, which are saved among a policy's weights."""
        weights: Parameters = {}
        for name, moments in self.observations.items():
            weights |= {f"{name}.mean": moments.mean, f"{name}.scale": moments.scale}
        return weights

    def with_weights(self, weights: Parameters) -> "Normalizer":
        """The inverse of `weights`. The statistics get the count of a short run, so they adapt."""
        observations = {
            name: fresh._replace(
                count=np.float32(1e5),
                mean=weights[f"{name}.mean"],
                variance=weights[f"{name}.scale"] ** -2,
            )
            for name, fresh in self.observations.items()
        }
        return self._replace(observations=observations)

    def held_still(self) -> "Normalizer":
        """The observation statistics get such a count that no run will move them."""
        count = np.float32(1e15)
        held = {name: own._replace(count=count) for name, own in self.observations.items()}
        return self._replace(observations=held)

    def with_new_episodes(self, fresh: "Normalizer") -> "Normalizer":
        return self._replace(running_return=np.zeros_like(fresh.running_return))

    def reward_scale(self) -> Array:
        """What to divide rewards by: the root mean square of the running return.

        The standard deviation is more usual, but it goes to 0 where the reward is nearly constant.
        """
        if self.returns is None:
            return 1.0
        scale = self.returns.value
        xp = np if isinstance(scale, np.ndarray | np.generic) else jnp
        if self.returns_peak is not None:
            scale = xp.maximum(scale, self.returns_peak / (RETURN_LIMIT / 2))
        return xp.where(scale > 0, scale, 1.0)

    def unit(self, settings: AlgorithmSettings, task_weight: float) -> Parameters:
        """What a critic's output of 1 is worth in the environment's rewards, or NaN where the
        critic has not learned those. NumPy only."""
        factor = task_weight * (1.0 if settings.normalize_rewards else settings.reward_scale)
        unit = self.reward_scale() / factor if factor and not self.ranges.has_clipped else np.nan
        return {UNIT: np.full(1, unit, np.float32)}


def _without_spikes(values: np.ndarray) -> np.ndarray:
    """One far-out reading would set its column's scale, and so hide all the other changes."""
    some = values[:: 1 + values.size // 2**20]
    low = np.quantile(some, 0.01, axis=0, method="higher")
    high = np.quantile(some, 0.99, axis=0, method="lower")
    margin = np.where(high > low, _SPIKE * (high - low), np.inf)  # A rare flag is no spike.
    low, high = low - margin, high + margin
    has_spikes = (values.min(axis=0) < low).any() or (values.max(axis=0) > high).any()
    return values.clip(low, high) if has_spikes else values


def statistics_of(reader: ObservationReader, observation: Leaves) -> Parameters:
    """Of recorded steps. A number that stays still in them is not magnified: it may yet move."""
    weights = Parameters()
    samples = reader.statistic_samples(observation) if reader.statistic_sizes else {}
    counted = reader.counted_samples(observation)
    for name, values in samples.items():
        values = values[counted[name]] if np.any(counted.get(name)) else values
        values = _without_spikes(values) if name == NUMBERS else values
        mean = values.mean(axis=0, dtype=np.float64)
        # In blocks, since `std` would make a float64 copy of all the demonstrations.
        blocks = np.array_split(values, 1 + values.size // 2**20)
        std = np.sqrt(sum(((block - mean) ** 2).sum(axis=0) for block in blocks) / len(values))
        sparse = _sparse_factor((values != 0).mean(axis=0)) if name == NUMBERS else 1.0
        is_still = std <= 1e-6 * np.abs(mean)
        scale = np.where(is_still, 1 / np.maximum(np.abs(mean), 1), sparse / np.maximum(std, 1e-30))
        weights |= {f"{name}.mean": np.float32(mean), f"{name}.scale": np.float32(scale)}
    return weights
