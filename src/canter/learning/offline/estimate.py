"""How well a policy from logs will do, how sure that is, and how far it strays from the logs."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from canter.collect.transitions import Demonstrations
from canter.learning.offline.dataset import Split
from canter.learning.offline.fitted_q import Horizons, ValidationSteps, gains
from canter.learning.offline.passes import along, likeliest
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array, Parameters, join
from canter.policy.observations import Inputs

_FITS = 4
_T = 2.35  # The 95th percentile of Student's t, with _FITS - 1 degrees of freedom.
_MODEL_ERROR = 0.2  # A share of the gain. The fits share their errors where the logs are thin.
_MOST_NUMBERS, _MOST_ROWS, _STRETCH = 50_000_000, 200_000, 500  # Of the steps that are judged by.
_FIT_STEPS = 3_000
_PROBES, _NEIGHBOURS, _MOST_CANDIDATES = 100, 400, 4_000
_NEAR, _MOST_UNTRIED = 0.2, 0.1  # A tenth of an amount's range, and a share of the steps.


class Estimate(NamedTuple):
    """Returns are undiscounted, over episodes as long as the logged ones."""

    logged_return: float
    estimate: float
    estimate_low: float
    estimate_high: float
    # The mean share of its range by which an amount differs from the logged one. For a choice it is
    # the share of steps in which it differs.
    action_distance: float
    # Of the gain over the logs. The error of their own mean is in both returns, and cancels.
    gain_margin: float

    @property
    def gain(self) -> float:
        return self.estimate - self.logged_return

    @property
    def is_clearly_better(self) -> bool:
        return self.gain > self.gain_margin

    def to_data(self) -> dict[str, Any]:
        figures = {name: own for name, own in self._asdict().items() if name != "gain_margin"}
        return figures | {"is_clearly_better": self.is_clearly_better}


class Estimator:
    """It sees only the steps that were held out."""

    def __init__(self, architecture: Architecture, shown: Demonstrations, split: Split) -> None:
        self._architecture, self._steps, self._split = architecture, shown.steps, split
        steps, features = shown.steps, sum(own.size for own in architecture.trunk.encoders)
        rows = np.flatnonzero(split.is_held_out)
        apart = math.ceil(len(rows) / min(_MOST_ROWS, _MOST_NUMBERS // features))
        self.rows = rows[np.arange(len(rows)) // _STRETCH % apart == 0]
        self.logged, self._is_whole = steps.sample[self.rows], shown.is_whole[self.rows]
        self._lengths = np.diff(np.flatnonzero(steps.ended), prepend=-1)
        self._rewards = steps.reward.astype(np.float64)
        # Where no episode really ends, a constant in the rewards would only cost them their digits.
        self._centred = self._rewards - (0 if steps.terminated.any() else self._rewards.mean())

    def actions(self, weights: Parameters) -> np.ndarray:
        """The policy's samples for those steps."""
        own = self._architecture
        return along(
            lambda now, _: likeliest(own, weights, now), own, weights, self._steps, self.rows
        )

    def distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """[N, actions], between two policies' samples."""
        is_amount = np.arange(first.shape[1]) < self._architecture.actions.continuous_size
        return np.where(is_amount, np.abs(first - second) / 2, first != second)

    def estimate(
        self, weights: Parameters, critic: Parameters, most_steps: int, rng: np.random.Generator
    ) -> Estimate:
        own, unit = self.actions(weights), float(np.abs(self._centred).max()) or 1.0
        data = self._validation_steps(weights, critic, own, unit)
        found = unit * self._gains(data, unit, min(_FIT_STEPS, max(most_steps, 200)), rng)
        logged, gain = float(self._rewards.sum() / len(self._lengths)), float(found.mean())
        of_fits, of_model = _T * float(found.std(ddof=1)), _MODEL_ERROR * abs(gain)
        gain_margin = of_fits + of_model
        margin = math.hypot(of_fits, 2 * self._error_of_the_logs()) + of_model
        low, high = logged + gain - margin, logged + gain + margin
        least, most = self._possible_returns()
        if _share_untried(data, rng) > _MOST_UNTRIED:  # The logs do not say what such actions earn.
            low, gain_margin = least, math.inf
        figures = np.clip([logged + gain, low, high], least, most).tolist()
        distance = float(self.distances(own, self.logged).mean())
        return Estimate(logged, figures[0], figures[1], figures[2], distance, gain_margin)

    def _validation_steps(
        self, weights: Parameters, critic: Parameters, own: np.ndarray, unit: float
    ) -> ValidationSteps:
        """The critic's encoders add what they have learned to see in images, or to remember."""
        architecture, steps, rows = self._architecture, self._steps, self.rows
        has_learned = bool(architecture.observations.images or architecture.memory)

        def features(inputs: Inputs) -> Array:
            theirs = [architecture.critic.trunk.encode(critic, inputs)] if has_learned else []
            return join([architecture.trunk.encode(weights, inputs), *theirs])

        now, after = along(
            lambda *both: tuple(map(features, both)), architecture, weights, steps, rows
        )
        logged, own = (join(architecture.actions.features(each)) for each in (self.logged, own))
        rewards = np.float32(self._centred[rows] / unit)
        goes_on = np.float32(~steps.terminated[rows])
        return ValidationSteps(now, after, logged, own, rewards, goes_on)

    def _gains(
        self, data: ValidationSteps, unit: float, fit_steps: int, rng: np.random.Generator
    ) -> np.ndarray:
        """[fits]: the gain in an episode. Each fit draws its own weight for each part of the logs,
        which is the Bayesian bootstrap."""
        steps, part = self._steps, self._split.part[self.rows]
        longest, arithmetic = int(self._lengths.max()), self._architecture.output_arithmetic
        horizons = Horizons.of(self._centred / unit, steps.ended, steps.terminated, longest)
        places = np.interp(self._steps_to_go(), horizons.steps, np.arange(len(horizons.steps)))
        data, found = jax.device_put(data), []
        for _ in range(_FITS):
            drawn = rng.exponential(size=part.max() + 1)[part]
            weights = (drawn * self._is_whole / drawn.mean()).astype(np.float32)
            by_horizon = gains(data, weights, horizons, fit_steps, arithmetic, rng)
            own = by_horizon[np.arange(len(part)), places.round().astype(int)]
            found.append(np.average(own, weights=drawn))
        return np.array(found) * self._lengths.mean()

    def _steps_to_go(self) -> np.ndarray:
        """An episode that really ended might have lasted as long as any, under another policy."""
        lengths, last = self._lengths, np.cumsum(self._lengths) - 1
        ends = np.where(self._steps.terminated[last], last - lengths + lengths.max(), last)
        return np.repeat(ends, lengths)[self.rows] - self.rows + 1

    def _error_of_the_logs(self) -> float:
        """The standard error of their mean return."""
        sums = np.bincount(self._split.part, self._centred)
        return float(sums.std(ddof=1) * math.sqrt(len(sums)) / len(self._lengths))

    def _possible_returns(self) -> tuple[float, float]:
        """With the worst and the best of the logged rewards at every step."""
        ends = self._steps.terminated
        if not ends.any():
            length = self._lengths.mean()
            return length * self._rewards.min(), length * self._rewards.max()
        least, most = (
            self._lengths.max() * bound(self._rewards[~ends], initial=0)
            + bound(self._rewards[ends], initial=0)
            for bound in (np.min, np.max)
        )
        return least, most


def _share_untried(data: ValidationSteps, rng: np.random.Generator) -> float:
    """Of the policy's actions, those that are far from all that were logged in like situations.
    "Far" is by the logged actions' own distances from each other."""
    rows = rng.permutation(len(data.reward))[:_MOST_CANDIDATES]
    probes, others = np.split(rows, [min(_PROBES, len(rows) // 4)])
    if not len(probes):
        return 0.0
    seen, known = data.observation[probes], data.observation[others]
    apart = (known**2).sum(axis=1) - 2 * seen @ known.T  # Squared, less a constant for each row.
    tried = data.action[others[apart.argsort(axis=1)[:, :_NEIGHBOURS]]]

    def from_nearest(actions: np.ndarray) -> np.ndarray:
        pairs = zip(tried, actions[probes], strict=True)
        return np.array([((near - one) ** 2).sum(axis=1).min() for near, one in pairs])

    logged, own = from_nearest(data.action), from_nearest(data.own_action)
    return float((own > 2 * np.quantile(logged, 0.95) + _NEAR**2).mean())
