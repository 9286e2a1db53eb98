"""Measures how a policy does against each of its limits, and moves that limit's multiplier.

The controller's output is log λ, since the right λ may be 0.01 or 10.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from canter.collect.episodes import Episodes
from canter.collect.meter import Meter
from canter.collect.transitions import Experience
from canter.envs.results import COST_KEY, EPISODE_COST
from canter.envs.wrapping import AMOUNTS
from canter.learning.algorithm import Algorithm
from canter.learning.auxiliary.lagrangian import Cost, Price, Smoothness, cost_discount
from canter.learning.pid import Controller
from canter.runs.limits import LimitScore
from canter.runs.tensor_files import Snapshot

_LARGEST_MULTIPLIER = 100.0
_SMALLEST = {Cost.name: 0.02, Smoothness.name: 1e-3}  # Below this, λ moves in even steps.
_ROUGH_SHARE = 0.25  # Of a run.


class Multipliers:
    def __init__(self, algorithm: Algorithm, saved: Snapshot, prices: Mapping[str, Price]) -> None:
        """`prices` are those of the state that it starts from."""
        self._settings, self._architecture = algorithm.settings, algorithm.architecture
        limits = {Cost.name: self._settings.cost_limit, Smoothness.name: self._settings.smoothness}
        self._limits = {name: limit for name, limit in limits.items() if limit is not None}
        self.prices = {name: Price(*map(np.float32, prices[name])) for name in self._limits}
        self._controllers = {
            name: Controller(**saved[name])
            if saved
            else Controller(math.log1p(own.multiplier / _SMALLEST[name]))
            for name, own in self.prices.items()
        }
        self._starts_smooth = Smoothness.name in self.prices and self.prices[Smoothness.name][0] > 0
        # Of all steps so far: their count, their episodes, their costs, and those squared.
        self._sums = np.array(saved.get("sums", np.zeros(4)))
        self.meter = Meter(self._architecture.action_repeat)

    def add(self, experience: Experience, episodes: Episodes, progress: float) -> Episodes:
        """Move the prices. Returns the episodes that the experience ends, with their figures."""
        agents, steps = experience.agents, experience.transitions
        extras = dict(steps.extras or {})
        costs = extras.get(COST_KEY, np.zeros(0)).astype(np.float64)
        self._sums += len(agents), len(episodes.rows), costs.sum(), (costs**2).sum()
        if Smoothness.name in self._limits:
            assert steps.distribution
            actions, mode = self._architecture.actions, self._architecture.output.mode
            extras[AMOUNTS] = np.clip(
                mode(steps.distribution)[:, : actions.continuous_size] * actions.scale, -1, 1
            )
        episodes, span = self.meter.measured(episodes, agents, steps.ended, extras), self._span()
        if len(costs) and len(episodes.rows):
            totals = np.array([own[EPISODE_COST] for own in episodes.info])
            self._controllers[Cost.name].measure(totals, float(episodes.lengths.sum() / span))
        elif len(costs) and not self._sums[1]:  # A process that never stops can pass its limit too.
            so_far = self.meter.costs_so_far(agents)
            if so_far.mean() > self._limits[Cost.name]:
                self._controllers[Cost.name].measure(so_far, len(agents) / span)
        if len(changes := self.meter.changes):
            self._controllers[Smoothness.name].measure(changes, len(changes) / span)
        for name, limit in self._limits.items():
            # A task is easier to learn first and to smooth afterwards. A cost may be a real harm.
            if name == Smoothness.name and 0 < progress < _ROUGH_SHARE and not self._starts_smooth:
                self._controllers[name].integral = 0.0
                self.prices[name] = Price(np.float32(0), np.float32(1))
                continue
            most = math.log1p(_LARGEST_MULTIPLIER / _SMALLEST[name])
            output = self._controllers[name].advance(limit, len(agents) / span, most)
            price = _SMALLEST[name] * math.expm1(output), self._cost_scale()
            self.prices[name] = Price(*map(np.float32, price))
        return episodes

    def calibrate(self, score: LimitScore, episodes: int, steps: int) -> None:
        """Exploration's noise adds to costs, and far more to the changes of actions."""
        if score.mean_cost is not None:
            self._controllers[Cost.name].calibrate(score.mean_cost, episodes, 2.0)
        if score.action_change is not None:
            self._controllers[Smoothness.name].calibrate(score.action_change, steps, 30.0)

    def metrics(self) -> dict[str, float]:
        return {f"{name}_multiplier": float(own.multiplier) for name, own in self.prices.items()}

    def snapshot(self) -> Snapshot:
        controllers: Any = {name: asdict(own) for name, own in self._controllers.items()}
        return controllers | {"sums": self._sums.copy()}

    def _span(self) -> float:
        """A policy's costs show only once all its copies have ended an episode."""
        settings, (steps, episodes) = self._settings, self._sums[:2].tolist()
        to_respond = (
            2_000 if settings.learns_from_replay else max(10_000, 10 * settings.rollout_size)
        )
        to_show = 2 * settings.num_envs * steps / episodes if episodes else 0
        return max(to_respond, to_show if Cost.name in self._limits else 0)

    def _cost_scale(self) -> float:
        """About the root mean square of the discounted sum of costs."""
        ends, mean, square = self._sums[1:] / self._sums[0]
        horizon = 1 / (1 - cost_discount(self._settings) + ends + 1e-3)
        return math.sqrt((mean * horizon) ** 2 + square * horizon / 2) or 1.0
