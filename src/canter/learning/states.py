"""Moves the states of learners between JAX, NumPy and checkpoints."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from canter.collect.transitions import Demonstrations
from canter.errors import CanterError
from canter.learning.algorithm import DATA, Algorithm
from canter.learning.auxiliary.examples import Examples
from canter.learning.replay.filling import filled_with
from canter.policy.arrays import Parameters
from canter.runs.tensor_files import Snapshot

_OF_ANY_LENGTH = (
    *("replay.", "normalizer.running_return", "real_value.weight", "critic_states"),
    "demonstrations.",
    *("transitions.", "agents"),  # Experience that does not fill a rollout yet.
)


class WarmStart(NamedTuple):
    """What a new run takes from an earlier one, and from demonstrations. Each may be empty."""

    weights: Parameters
    earlier_state: Mapping[str, np.ndarray]  # From the earlier run's checkpoint.
    demonstrations: Mapping[str, Demonstrations] = {}
    gamma: float | None = None  # Of the earlier policy.
    critic: Parameters | None = None  # An imported policy's, which has no checkpoint.


def to_numpy(tree: Any) -> Any:
    return jax.tree.map(np.asarray, tree)


def critic_weights(algorithm: Algorithm, state: Any) -> Parameters:
    """A copy, since the next update writes into the state. Large data is left where it is."""
    small = state._replace(**{name: None for name in DATA if name in state._fields})
    return algorithm.saved_critic(jax.tree.map(np.array, small))


def on_device(algorithm: Algorithm) -> Algorithm:
    return jax.device_put(jax.tree.map(np.float32, algorithm))


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def named_arrays(tree: Any) -> dict[str, np.ndarray]:
    """A tree's arrays by their paths, such as "actor.optimizer_state.mu"."""
    return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def filled_from(
    saved: Mapping[str, np.ndarray], template: Any, may_lack: Sequence[str] = ()
) -> Any:
    """The inverse of `named_arrays`. Only the length of an array of steps or agents may differ.
    An array whose name starts with one of `may_lack` may come from the template."""

    def fill(path: Any, fresh: Any) -> np.ndarray:
        name = _name(path)
        if name not in saved and name.startswith(tuple(may_lack)):
            return fresh
        if name in saved and "observation." in name and np.ndim(fresh) == saved[name].ndim == 3:
            more = np.shape(fresh)[1] - saved[name].shape[1]  # A higher max_entities adds padding.
            if more > 0 and np.shape(fresh)[2] == saved[name].shape[2]:
                return np.pad(saved[name], ((0, 0), (0, more), (0, 0)))
        free = 1 if name.startswith(_OF_ANY_LENGTH) else 0
        if name not in saved or saved[name].shape[free:] != np.shape(fresh)[free:]:
            raise CanterError(
                f"The checkpoint does not fit this run's settings and environment ({name} "
                "differs). Undo the changes to them, or start a new run with --init-from."
            )
        return saved[name]

    return jax.tree.map_with_path(fill, template)


def starting_state(
    algorithm: Algorithm,
    rng: np.random.Generator,
    columns: int,
    start: Snapshot | WarmStart | None,
    same_episodes: bool,
) -> Any:
    """Return the state as NumPy arrays: fresh, from a checkpoint, or from a warm start."""
    fresh = algorithm.init(rng, columns)
    if start is None:
        return fresh
    if not isinstance(start, WarmStart):
        saved = filled_from(start["state"], fresh, start.get("may_lack", ()))
        return saved.resumed(fresh, same_episodes)

    carried = (f"auxiliary.{own.name}." for own in algorithm.objectives.members if own.carries_over)
    paths = (*algorithm.warm_start_paths, *carried)

    def carry_over(path: Any, new: Any) -> Any:
        earlier = start.earlier_state.get(_name(path))
        if earlier is None or not _name(path).startswith(paths):
            return new
        return earlier if earlier.shape == np.shape(new) else new

    state: Any = fresh
    if start.weights:
        state = jax.tree.map_with_path(carry_over, fresh).with_policy(start.weights)
        state = state.with_critic(start.critic) if start.critic else state
        is_waiting = algorithm.settings.critic_warmup is not None  # New statistics would move it.
        if is_waiting or not algorithm.architecture.departures.adapts_statistics:
            state = state._replace(normalizer=state.normalizer.held_still())
    if sources := algorithm.objectives.sources:
        given = {source: start.demonstrations[source] for source in sources}
        shown = {source: Examples.of(own.steps, own.advice) for source, own in given.items()}
        state = state._replace(demonstrations=shown)
    if algorithm.settings.replays_demonstrations:
        for demonstrations in start.demonstrations.values():
            state = filled_with(algorithm, state, demonstrations)
    return state
