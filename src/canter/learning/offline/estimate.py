"""How well a policy from logs will do, how sure that is, and how far it strays from the logs."""

import math
from typing import NamedTuple

import jax
import numpy as np

from canter.collect.transitions import Demonstrations
from canter.learning.offline.dataset import Split, along, likeliest
from canter.learning.offline.fitted_q import HeldOut, Horizons, gains
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array, Parameters, join
from canter.policy.observations import Inputs

_FITS, _T = 4, 3.18  # Student's t for so many.
_MODEL_ERROR = 0.25  # A share of the gain. The fits share their errors where the logs are thin.
_MOST_NUMBERS, _MOST_ROWS = 50_000_000, 200_000  # Of the features that are judged by.
_FIT_STEPS = 3_000


class Estimate(NamedTuple):
    """Returns are undiscounted, over episodes as long as the logged ones."""

    logged_return: float
    estimate: float
    estimate_low: float
    estimate_high: float
    # The mean share of its range by which an amount differs from the logged one. For a choice it is
    # the share of steps in which it differs.
    action_distance: float


class Judge:
    """It sees only the steps that were held out."""

    def __init__(self, architecture: Architecture, shown: Demonstrations, split: Split) -> None:
        self._architecture, self._steps, self._split = architecture, shown.steps, split
        self._is_whole = shown.is_whole
        most = min(
            _MOST_ROWS, _MOST_NUMBERS // sum(own.size for own in architecture.trunk.encoders)
        )
        self.rows = np.flatnonzero(split.is_held_out)[:most]
        self.logged = shown.steps.sample[self.rows]

    def actions(self, weights: Parameters) -> np.ndarray:
        """The policy's samples for those steps."""
        architecture = self._architecture
        return along(
            lambda now, _: likeliest(architecture, weights, now),
            architecture,
            weights,
            self._steps,
            self.rows,
        )

    def distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """[N, actions], between two policies' samples."""
        is_amount = np.arange(first.shape[1]) < self._architecture.actions.continuous_size
        return np.where(is_amount, np.abs(first - second) / 2, first != second)

    def estimate(
        self, weights: Parameters, critic: Parameters, most_steps: int, rng: np.random.Generator
    ) -> Estimate:
        """The critic's encoders add what they have learned to see in images, or to remember."""
        architecture, steps, own = self._architecture, self._steps, self.actions(weights)
        has_learned = bool(architecture.observations.images or architecture.memory)

        def features(inputs: Inputs) -> Array:
            theirs = [architecture.critic.trunk.encode(critic, inputs)] if has_learned else []
            return join([architecture.trunk.encode(weights, inputs), *theirs])

        rows, is_whole = self.rows, self._is_whole[self.rows]
        now, after = along(
            lambda *both: tuple(map(features, both)), architecture, weights, steps, rows
        )
        logged_action, own_action = (
            join(architecture.actions.features(each)) for each in (self.logged, own)
        )
        # Where no episode really ends, a constant in the rewards would only cost them their digits.
        reward = steps.reward - (
            0 if steps.terminated.any() else steps.reward.mean(dtype=np.float64)
        )
        reward = reward / (unit := float(np.abs(reward).max()) or 1.0)
        data = HeldOut(
            now,
            after,
            logged_action,
            own_action,
            np.float32(reward[rows]),
            np.float32(~steps.terminated[rows]),
        )
        lengths = np.diff(np.flatnonzero(steps.ended), prepend=-1)
        horizons = Horizons.of(reward, steps.ended, steps.terminated, int(lengths.max()))
        part, data, found = self._split.part[rows], jax.device_put(data), []
        for _ in range(_FITS):  # Each on other weights for the parts: the Bayesian bootstrap.
            drawn = rng.exponential(size=part.max() + 1)[part]
            given = (drawn * is_whole / drawn.mean()).astype(np.float32)
            by_horizon = gains(
                data,
                given,
                horizons,
                min(_FIT_STEPS, max(most_steps, 200)),
                architecture.output_arithmetic,
                rng,
            )
            at = np.interp(
                self._steps_to_go(lengths), horizons.steps, np.arange(len(horizons.steps))
            )
            gain = np.average(
                by_horizon[np.arange(len(rows)), at.round().astype(int)], weights=drawn
            )
            found.append(unit * float(gain) * float(lengths.mean()))
        logged, gain = (
            float(steps.reward.sum(dtype=np.float64) / len(lengths)),
            float(np.mean(found)),
        )
        margin = math.hypot(_T * np.std(found, ddof=1), 2 * self._error_of_the_logs(len(lengths)))
        margin += _MODEL_ERROR * abs(gain)
        distance = float(self.distances(own, self.logged).mean())
        return Estimate(
            logged, logged + gain, logged + gain - margin, logged + gain + margin, distance
        )

    def _steps_to_go(self, lengths: np.ndarray) -> np.ndarray:
        """An episode that really ended might have lasted as long as any, under another policy."""
        last = np.cumsum(lengths) - 1
        ends = np.where(self._steps.terminated[last], last - lengths + lengths.max(), last)
        return np.repeat(ends, lengths)[self.rows] - self.rows + 1

    def _error_of_the_logs(self, episodes: int) -> float:
        """The standard error of their mean return."""
        sums = np.bincount(self._split.part, self._steps.reward)
        return float(sums.std(ddof=1) * math.sqrt(len(sums)) / episodes)
