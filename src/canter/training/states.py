"""Moves the states of learners between JAX, NumPy and checkpoints."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from canter.algorithms.algorithm import Algorithm
from canter.errors import CanterError
from canter.policy.arrays import Parameters


class HeadStart(NamedTuple):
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
    """The inverse of `named_arrays`. Only the length of a replay buffer may differ."""

    def fill(path: Any, fresh: Any) -> np.ndarray:
        name = _name(path)
        free = 1 if name.startswith(("replay.", "transitions.", "agents", "success")) else 0
        if name not in saved or saved[name].shape[free:] != np.shape(fresh)[free:]:
            raise CanterError(
                f"The checkpoint does not fit this run's settings and environment ({name} "
                "differs). Undo the changes to them, or start a new run with --init-from."
            )
        return saved[name]

    return jax.tree.map_with_path(fill, template)


def first_state(
    algorithm: Algorithm, rng: np.random.Generator, columns: int, head_start: HeadStart | None
) -> Any:
    state = algorithm.init(rng, columns)
    if head_start is None:
        return state

    def carry_over(path: Any, fresh: Any) -> Any:
        earlier = head_start.earlier_state.get(_name(path))
        wanted = _name(path).startswith(algorithm.worth_keeping)
        return (
            earlier
            if wanted and earlier is not None and earlier.shape == np.shape(fresh)
            else fresh
        )

    return algorithm.with_policy(jax.tree.map_with_path(carry_over, state), head_start.weights)


def diverged() -> CanterError:
    return CanterError(
        "Training diverged: the loss or the weights are no longer finite. They were not saved. "
        "Lower learning_rate, and keep normalize_observations and normalize_rewards on."
    )
