"""Cuts experience into rollouts of one fixed shape, so that the update compiles once."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from canter.collect.transitions import Experience, Transitions
from canter.envs.contract import Extras
from canter.policy.architecture import Architecture
from canter.policy.arrays import concatenate, map_arrays, take
from canter.policy.distributions import Distribution


def rollout_shape(rollout_steps: int, num_envs: int, dense: bool) -> tuple[int, int]:
    """(T, B). Dense agents get a column each. Other agents are laid end to end in one column."""
    return (rollout_steps, num_envs) if dense else (rollout_steps * num_envs, 1)


class RolloutQueue:
    def __init__(
        self,
        shape: tuple[int, int],
        dense: bool,
        arrange: Callable[[Transitions], Transitions] | None = None,
    ) -> None:
        """`arrange` may change a rollout whose agents share a column, once it is in order."""
        self._shape, self._dense, self._arrange = shape, dense, arrange
        self._pieces: list[Experience] = []  # Joined only once they fill a rollout.
        self.waiting = 0  # The number of transitions in the pieces.
        self._rows_so_far = 0
        self._last_rows: dict[int, int] = {}  # The last row of each agent that is in mid-episode.

    @property
    def overflow(self) -> Experience | None:
        return concatenate(self._pieces) if self._pieces else None

    def emptied(self) -> "RolloutQueue":
        return RolloutQueue(self._shape, self._dense, self._arrange)

    def hold(self, experience: Experience) -> None:
        self._pieces.append(experience)
        self.waiting += len(experience.agents)

    def add(self, experience: Experience) -> Iterator[Transitions]:
        """Yield each rollout that is now complete. What is left over starts the next."""
        size = self._shape[0] * self._shape[1]
        self.hold(experience)
        if self.waiting < size:
            return
        if self.waiting == size:  # The usual case, which needs none of the slicing below.
            experience, self._pieces, self.waiting = concatenate(self._pieces), [], 0
            yield self._lay_out(experience)
            return
        experience, whole = concatenate(self._pieces), self.waiting // size * size
        self.waiting -= whole
        self._pieces = [take(experience, slice(whole, None))] if self.waiting else []
        for start in range(0, whole, size):
            yield self._lay_out(take(experience, slice(start, start + size)))

    def _lay_out(self, experience: Experience) -> Transitions:
        transitions = experience.transitions
        if not self._dense:
            order = np.argsort(experience.agents, kind="stable")
            transitions, agents = take(transitions, order), experience.agents[order]
            cut = np.append(agents[1:] != agents[:-1], True)
            link = self._link(agents, cut, transitions.ended)
            transitions = transitions._replace(link=link, cut=cut, agent=agents.astype(np.int32))
            transitions = self._arrange(transitions) if self._arrange else transitions
        transitions = transitions._replace(reward=transitions.reward.astype(np.float32))
        return map_arrays(lambda array: array.reshape(*self._shape, *array.shape[1:]), transitions)

    def _link(self, agents: np.ndarray, last: np.ndarray, ended: np.ndarray) -> np.ndarray:
        link = np.zeros(len(agents), np.int32)
        for first, final in zip(
            np.flatnonzero(np.roll(last, 1)), np.flatnonzero(last), strict=True
        ):
            row = self._rows_so_far + int(first)
            link[first] = row - self._last_rows.pop(int(agents[first]), row)
            if not ended[final]:
                self._last_rows[int(agents[first])] = self._rows_so_far + int(final)
        self._rows_so_far += len(agents)
        return link


def blank_extras(declared: Extras, *rows: int) -> dict[str, Any] | None:
    return {name: np.zeros((*rows, *shape), np.float32) for name, shape in declared} or None


def blank_experience(
    architecture: Architecture, size: int, extras: dict[str, Any] | None = None
) -> Experience:
    """An Experience of zeros, with the shapes and dtypes that the host collector gives."""
    actions = architecture.actions

    def floats(*shape: int) -> np.ndarray:
        return np.zeros((size, *shape), np.float32)

    gaussian = floats(actions.continuous_size) if actions.continuous_size else None
    observation, flags = architecture.blank_observation(size), np.zeros(size, bool)
    transitions = Transitions(
        observation,
        floats(actions.sample_size),
        Distribution(gaussian, gaussian, tuple(map(floats, actions.branches))),
        np.zeros(size),
        observation,
        flags,
        flags,
        recurrent_state=floats(architecture.recurrent_size) if architecture.memory else None,
        extras=extras,
    )
    return Experience(np.zeros(size, np.int64), transitions)
