"""One policy's algorithm and its state, for every trainer."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from canter.collect.transitions import Acting
from canter.diagnostics.outlier_warnings import OutlierWarnings
from canter.learning.algorithm import Algorithm
from canter.learning.averaging import Average
from canter.learning.optimization import Metrics
from canter.learning.reviews import Reviewer
from canter.learning.states import (
    WarmStart,
    critic_weights,
    named_arrays,
    on_device,
    starting_state,
    to_numpy,
)
from canter.policy.critics import GAMMA
from canter.policy.policy import Policy
from canter.runs.tensor_files import Snapshot
from canter.system.console import Warn

Start = Snapshot | WarmStart | None  # A learner's `snapshot`, or what it takes from elsewhere.


class Learner:
    def __init__(
        self,
        algorithm: Algorithm,
        rng: np.random.Generator,
        start: Start,
        warn: Warn,
        columns: int,
        same_episodes: bool = False,
        averaging: float = 0.0,
    ) -> None:
        """Its rollouts are [T, columns]. With `same_episodes`, a resumed run's episodes go on."""
        self.algorithm, self.outliers = algorithm, OutlierWarnings(algorithm, warn)
        state = starting_state(algorithm, rng, columns, start, same_episodes)
        saved = start if isinstance(start, dict) else {}
        self._average = Average(averaging, saved.get("average", {})) if averaging else None
        self._metrics: Metrics = saved.get("metrics") or {}
        acting = algorithm.acting(state)
        self.acting = acting._replace(weights={**acting.weights, **saved.get("scales", {})})
        earlier_gamma = start.gamma if isinstance(start, WarmStart) else None
        self.reviewer = Reviewer(algorithm, saved.get("reviews", {}), same_episodes, earlier_gamma)
        # It moves data there again later, when JAX's default may be another device.
        self._device, self._columns = jax.config.values["jax_default_device"], columns
        self._use_settings()
        self.state = jax.device_put(state)

    def review(self, progress: float) -> None:
        """Call it after an update, once `reviewer` has been given the steps."""
        verdict = self.reviewer.review(progress)
        if verdict.has_new_settings:
            self._use_settings()
        if verdict.must_restart:
            state = to_numpy(self.state)
            fresh = self.algorithm.init(np.random.default_rng(state.key), self._columns)
            state = state.restarted(fresh)
            self.acting = self.algorithm.acting(state)
            with jax.default_device(self._device):
                self.state = jax.device_put(jax.tree.map(np.array, state))

    def expect_metrics(self, names: Iterable[str]) -> None:
        """They are NaN until the first update."""
        self._metrics = self._metrics or dict.fromkeys(names, math.nan)

    def accept(self, metrics: Metrics, acting: Acting, is_finite: Any) -> None:
        """Take what an update returned besides the state, unless it has diverged."""
        if not is_finite:
            raise self.outliers.diverged()
        self._metrics = metrics
        self.acting = Acting(to_numpy(acting.weights), bool(acting.warming_up))
        if self._average:
            self._average.add(self.acting.weights)

    def policy(self) -> Policy:
        critic = critic_weights(self.algorithm, self.state)
        critic[GAMMA] = np.array([self.reviewer.settings().discount])
        weights = (self._average and self._average.weights) or self.acting.weights
        return Policy(self.algorithm.architecture, weights, critic)

    def metrics(self) -> dict[str, float]:
        """Return the metrics of the latest update."""
        metrics = {name: float(value) for name, value in self._metrics.items()}
        return metrics | self.reviewer.metrics()

    def snapshot(self) -> Snapshot:
        architecture = self.algorithm.architecture
        departures = architecture.departures.to_data()
        scales = {f"{name}.scale" for name in architecture.observations.statistic_sizes}
        return {
            "state": named_arrays(self.state),
            # NumPy would round these a little differently from the update that worked them out.
            "scales": {name: own for name, own in self.acting.weights.items() if name in scales},
            "metrics": self.metrics(),
            **({"average": self._average.snapshot()} if self._average else {}),
            "reviews": self.reviewer.snapshot(),
            **({"departures": departures} if departures else {}),
        }

    def _use_settings(self) -> None:
        """Decimal settings are arguments of the compiled update, so they may change freely."""
        with jax.default_device(self._device):
            self.on_device = on_device(replace(self.algorithm, settings=self.reviewer.settings()))
