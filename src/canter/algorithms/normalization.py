"""Running statistics of observations and returns. Only the learner updates them."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from canter.algorithms.returns import running_returns
from canter.collect.transitions import Transitions
from canter.config.settings import AlgorithmSettings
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
        # Measured from one of its own rows, a constant feature has a variance of exactly 0.
        offsets = batch - batch[0]
        shift = batch[0] - self.mean + offsets.mean(axis=0)
        variance = (1 - share) * (self.variance + share * shift**2) + share * offsets.var(axis=0)
        return Moments(count, self.mean + share * shift, variance)


class Normalizer(NamedTuple):
    observations: dict[str, Moments]
    returns: Moments | None
    running_return: Array  # [B]

    @classmethod
    def empty(
        cls, reader: ObservationReader, settings: AlgorithmSettings, columns: int
    ) -> "Normalizer":
        return cls(
            {name: Moments.empty(size) for name, size in reader.statistic_sizes.items()},
            Moments.empty() if settings.normalize_rewards else None,
            np.zeros(columns, np.float32),
        )

    def add(self, reader: ObservationReader, rollout: Transitions, gamma: float) -> "Normalizer":
        observations, returns, running_return = self
        samples = reader.statistic_samples(rollout.observation) if observations else {}
        observations = {name: moments.add(samples[name]) for name, moments in observations.items()}
        if returns is not None:
            ended = rollout.terminated | rollout.truncated
            running_return, seen = running_returns(running_return, rollout.reward, ended, gamma)
            returns = returns.add(seen.reshape(-1))
        return Normalizer(observations, returns, running_return)

    def weights(self) -> Parameters:
        """The part that travels with a policy."""
        weights: Parameters = {}
        for name, (_, mean, variance) in self.observations.items():
            # The floor grows with the mean, so that float32's rounding is not taken for a signal.
            scale = (variance + (1e-6 * mean) ** 2 + 1e-16) ** -0.5
            weights |= {f"{name}.mean": mean, f"{name}.scale": scale}
        return weights

    def with_weights(self, weights: Parameters) -> "Normalizer":
        """The inverse of `weights`. The statistics count as much as a short run, and then adapt."""
        observations = {
            name: Moments(np.float32(1e5), weights[f"{name}.mean"], weights[f"{name}.scale"] ** -2)
            for name in self.observations
        }
        return self._replace(observations=observations)

    def reward_scale(self) -> Array:
        """What to divide rewards by: the root mean square of the running return.

        The standard deviation is more usual, but it goes to 0 where the reward is nearly constant.
        """
        if self.returns is None:
            return 1.0
        size = jnp.sqrt(self.returns.variance + self.returns.mean**2)
        return jnp.where(size > 0, size, 1.0)
