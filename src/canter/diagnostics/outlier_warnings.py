"""Tells the user of the outliers that a learner finds, and where each came from."""

from collections.abc import Callable, Mapping

import numpy as np

from canter.errors import CanterError
from canter.learning.algorithm import Algorithm
from canter.learning.outliers import Outlier
from canter.policy.spaces import field_name, walk
from canter.system.console import Warn, WarnOnce

# Maps a row of a flattened rollout to the name of its agent and that agent's step number.
Locate = Callable[[int], tuple[str, int]]


class OutlierWarnings:
    """Warns once for the rewards, and once for each leaf of the observations."""

    def __init__(self, algorithm: Algorithm, warn: Warn) -> None:
        self._settings, self._reader = algorithm.settings, algorithm.architecture.observations
        self._warn_once = WarnOnce(warn)
        self._cause: str | None = None  # The first finding, to blame if training diverges.

    def report(self, outliers: tuple[Outlier, Mapping[int, Outlier]], locate: Locate) -> None:
        """Warn of one rollout's outliers: in its rewards, and in each leaf of its observations."""
        in_rewards, in_leaves = outliers
        if in_rewards.is_found:
            self._report_reward(in_rewards, locate)
        for leaf_index, outlier in in_leaves.items():
            if outlier.is_found:
                self._report_observation(leaf_index, outlier, locate)

    def diverged(self) -> CanterError:
        advice = "Lower learning_rate, and keep normalize_observations and normalize_rewards on."
        return CanterError(
            "Training diverged: the loss or the weights are no longer finite. They were not saved. "
            + (self._cause or advice)
        )

    def _report_reward(self, outlier: Outlier, locate: Locate) -> None:
        who, step = locate(int(outlier.index))
        finding = f"{who} returned a reward of {float(outlier.value):g} at its step {step}."
        advice = (
            "That is thousands of times the usual size, so learning takes a smaller one. If such "
            "rewards are meant, do nothing: from the next on, they outweigh all those in between. "
            "Scores count them in full. Otherwise check the environment."
        )
        if not self._settings.normalize_rewards:
            advice = "That is very large to learn from. Check the environment, or turn on "
            advice += "normalize_rewards."
            self._cause = self._cause or f"{finding} {advice}"
        self._warn_once(f"{finding} {advice}", "reward")

    def _report_observation(self, leaf_index: int, outlier: Outlier, locate: Locate) -> None:
        reader = self._reader
        path, leaf = list(walk(reader.space))[leaf_index]
        in_sets = (index for own in reader.layout.sets for index, _ in own.leaves)
        is_numbers = leaf_index in {*dict(reader.number_parts), *in_sets}
        row, column = divmod(
            int(outlier.index), reader.leaves[leaf_index].size if is_numbers else 2
        )
        if is_numbers:
            path = (*path, *map(int, np.unravel_index(column % leaf.size, leaf.shape)))
        steps_before, row = divmod(row, self._settings.rollout_size)
        who, step = locate(row)
        finding = (
            f"{who} returned {float(outlier.value):g} in its {field_name(path)} "
            f"at its step {step - steps_before}."
        )
        advice = (
            "That is far beyond the usual values, so it is kept out of their statistics, and the "
            "policy sees it as ten deviations. Check the environment."
        )
        if not reader.normalize:
            advice = "That is very large to learn from. Check the environment, or turn on "
            advice += "normalize_observations."
            self._cause = self._cause or f"{finding} {advice}"
        self._warn_once(f"{finding} {advice}", leaf_index)
