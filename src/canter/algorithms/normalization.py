"""Running statistics of observations and returns. Only the learner updates them."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from canter.algorithms.outliers import Ranges
from canter.algorithms.returns import running_returns
from canter.collect.transitions import Transitions
from canter.config.algorithms import AlgorithmSettings
from canter.policy.arrays import Array, Parameters
from canter.policy.observations import ObservationReader


class Moments(NamedTuple):
    count: Array
    mean: Array
    variance: Array

    @classmethod
    def empty(cls, *shape: int) -> "Moments":
        return cls(np.float32(0), np.zeros(shape, np.float32), np.ones(shape, np.float32))

    def add(self, batch: Array) -> "Moments":
        """Merge a batch [N, ...] (Chan, Golub and LeVeque 1979)."""
        count = self.count + len(batch)
        share = len(batch) / count
        # Subtracting the first row gives a constant feature a variance of exactly 0.
        offsets = batch - batch[0]
        shift = batch[0] - self.mean + offsets.mean(axis=0)
        variance = (1 - share) * (self.variance + share * shift**2) + share * offsets.var(axis=0)
        return Moments(count, self.mean + share * shift, variance)


class RootMeanSquare(NamedTuple):
    count: Array
    value: Array

    @classmethod
    def empty(cls) -> "RootMeanSquare":
        return cls(np.float32(0), np.float32(0))

    def add(self, batch: Array) -> "RootMeanSquare":
        count = self.count + batch.size
        share = batch.size / count
        # Dividing by the largest value keeps the squares from overflowing or underflowing.
        unit = jnp.maximum(jnp.maximum(self.value, jnp.abs(batch).max()), 1e-37)
        square = (1 - share) * (self.value / unit) ** 2 + share * ((batch / unit) ** 2).mean()
        return RootMeanSquare(count, unit * jnp.sqrt(square))


class Normalizer(NamedTuple):
    observations: dict[str, Moments]
    returns: RootMeanSquare | None
    running_return: Array  # Each agent's discounted return so far.
    ranges: Ranges

    @classmethod
    def empty(
        cls, reader: ObservationReader, settings: AlgorithmSettings, agents: int
    ) -> "Normalizer":
        return cls(
            {name: Moments.empty(size) for name, size in reader.statistic_sizes.items()},
            RootMeanSquare.empty() if settings.normalize_rewards else None,
            np.zeros(agents, np.float32),
            Ranges.empty(reader),
        )

    def add(
        self, reader: ObservationReader, settings: AlgorithmSettings, rollout: Transitions
    ) -> tuple["Normalizer", Transitions]:
        """Add a screened rollout to the statistics. Also returns the rollout, with its rewards
        clipped or scaled as the settings ask, but not yet normalised."""
        observations, returns, running_return, ranges = self
        if settings.clip_rewards:
            rollout = rollout._replace(reward=rollout.reward.clip(-1, 1))
        counted = ranges.nearest_ordinary(reader, rollout.observation)
        samples = reader.statistic_samples(counted) if observations else {}
        observations = {name: moments.add(samples[name]) for name, moments in observations.items()}
        if returns is None:
            rollout = rollout._replace(reward=rollout.reward * settings.reward_scale)
        else:
            running_return, seen = running_returns(
                running_return, rollout.reward, rollout.ended, settings.gamma, rollout.agent
            )
            returns = returns.add(seen)
        return Normalizer(observations, returns, running_return, ranges), rollout

    def weights(self) -> Parameters:
        """The observation means and scales, which are saved among a policy's weights."""
        weights: Parameters = {}
        for name, (_, mean, variance) in self.observations.items():
            # The floor grows with the mean, so that float32's rounding is not taken for a signal.
            scale = (variance + (1e-6 * mean) ** 2 + 1e-16) ** -0.5
            weights |= {f"{name}.mean": mean, f"{name}.scale": scale}
        return weights

    def with_weights(self, weights: Parameters) -> "Normalizer":
        """The inverse of `weights`. The statistics get the count of a short run, so they adapt."""
        observations = {
            name: Moments(np.float32(1e5), weights[f"{name}.mean"], weights[f"{name}.scale"] ** -2)
            for name in self.observations
        }
        return self._replace(observations=observations)

    def with_new_episodes(self, fresh: "Normalizer") -> "Normalizer":
        return self._replace(running_return=np.zeros_like(fresh.running_return))

    def reward_scale(self) -> Array:
        """What to divide rewards by: the root mean square of the running return.

        The standard deviation is more usual, but it goes to 0 where the reward is nearly constant.
        """
        if self.returns is None:
            return 1.0
        return jnp.where(self.returns.value > 0, self.returns.value, 1.0)
