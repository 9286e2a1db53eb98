"""Moves the states of learners between JAX, NumPy and checkpoints."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from canter.algorithms.algorithm import Algorithm
from canter.errors import CanterError
from canter.policy.arrays import Parameters

_OF_ANY_LENGTH = (
    *("replay.", "normalizer.running_return", "real_value.weight"),
    *("transitions.", "agents", "success"),  # Experience that does not fill a rollout yet.
)
_ADDED_SINCE_FORMAT_1 = ("normalizer.ranges.",)


class WarmStart(NamedTuple):
    """What a new run takes from an earlier one."""

    weights: Parameters
    earlier_state: Mapping[str, np.ndarray]  # From its checkpoint, if it has one.


def to_numpy(tree: Any) -> Any:
    return jax.tree.map(np.asarray, tree)


def on_device(algorithm: Algorithm) -> Algorithm:
    return jax.device_put(jax.tree.map(np.float32, algorithm))


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def named_arrays(tree: Any) -> dict[str, np.ndarray]:
    """A tree's arrays by their paths, such as "actor.optimizer_state.mu"."""
    return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def filled_from(saved: Mapping[str, np.ndarray], template: Any) -> Any:
    """The inverse of `named_arrays`. Only the length of an array of steps or agents may differ."""
    saved = _upgraded(saved)

    def fill(path: Any, fresh: Any) -> np.ndarray:
        name = _name(path)
        if name not in saved and name.startswith(_ADDED_SINCE_FORMAT_1):
            return fresh
        free = 1 if name.startswith(_OF_ANY_LENGTH) else 0
        if name not in saved or saved[name].shape[free:] != np.shape(fresh)[free:]:
            raise CanterError(
                f"The checkpoint does not fit this run's settings and environment ({name} "
                "differs). Undo the changes to them, or start a new run with --init-from."
            )
        return saved[name]

    return jax.tree.map_with_path(fill, template)


def _upgraded(saved: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
    """Format 1 has the mean and the variance of returns, in place of their root mean square."""
    if (variance := saved.get("normalizer.returns.variance")) is None:
        return saved
    value = np.hypot(np.sqrt(variance), saved["normalizer.returns.mean"])
    return {**saved, "normalizer.returns.value": np.asarray(value)}


def first_state(
    algorithm: Algorithm, rng: np.random.Generator, columns: int, warm_start: WarmStart | None
) -> Any:
    state = algorithm.init(rng, columns)
    if warm_start is None:
        return state
    earlier_state = _upgraded(warm_start.earlier_state)

    def carry_over(path: Any, fresh: Any) -> Any:
        earlier = earlier_state.get(_name(path))
        wanted = _name(path).startswith(algorithm.worth_keeping)
        return (
            earlier
            if wanted and earlier is not None and earlier.shape == np.shape(fresh)
            else fresh
        )

    return algorithm.with_policy(jax.tree.map_with_path(carry_over, state), warm_start.weights)
