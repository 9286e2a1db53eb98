"""Chooses between the policy that was learned from logs and their clone."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from canter.collect.transitions import Demonstrations
from canter.learning.offline.estimate import Estimate, Estimator
from canter.policy.policy import Policy

_OTHER_AMOUNT = 0.15  # In the logged amounts' deviations. Two that are nearer count as the same.
_FEW_STEPS = 0.03  # A clone misses about so many where a rule switches.
_NO_STEPS = 0.003


class Choice(NamedTuple):
    policy: Policy
    estimate: Estimate
    reason_to_clone: str | None = None


def choose(
    shown: Demonstrations,
    estimator: Estimator,
    learned: Policy,
    clone: Policy,
    estimate_of: Callable[[Policy], Estimate],
    drifts: Callable[[], bool],
) -> Choice:
    def cloning(reason: str) -> Choice:
        return Choice(clone, estimate_of(clone), reason)

    if not (np.ptp(shown.steps.reward[shown.is_whole]) or shown.steps.terminated.any()):
        return cloning(
            "No episode really ends, and all rewards before the episodes' last rows are the same. "
            "If episodes do end, mark that in a column for --terminated."
        )
    logged, cloned = estimator.logged, estimator.actions(clone._weights)
    is_amount = np.arange(logged.shape[1]) < clone._architecture.actions.continuous_size
    nearest = np.where(is_amount, _OTHER_AMOUNT * logged.std(axis=0) / 2 + 1e-3, 0)

    def share_unlike_the_clone(samples: np.ndarray) -> float:
        differs = (estimator.distances(samples, cloned) > nearest) & (np.ptp(logged, axis=0) > 0)
        return float(differs.any(axis=1).mean())

    found = estimate_of(learned)
    novelty = share_unlike_the_clone(estimator.actions(learned._weights))
    noise = found.gain_margin / 3
    if share_unlike_the_clone(logged) < _FEW_STEPS:  # Unless a rare action has paid.
        is_supported = found.gain > noise and novelty > _FEW_STEPS
        if not (is_supported or (found.is_clearly_better and novelty > _NO_STEPS)):
            return cloning("In the same situation, the logs almost always have the same action.")
    elif found.gain <= noise:
        other = cloning("No logged action did clearly better than the usual one.")
        if found.estimate - other.estimate.estimate <= noise:
            return other
    if drifts():
        return cloning(
            "In a model of the process, the learned policy drifts away from the logged situations, "
            "and does worse."
        )
    return Choice(learned, found)
