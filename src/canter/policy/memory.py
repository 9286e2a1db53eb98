"""What each agent carries from one step to the next: its frames, recurrent state and noise.

With frame stacking, each leaf of an observation gains a first axis of frames, with the newest last.
At the start of an episode the stack is filled with its first frame. Noise goes on across episodes.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from canter.policy.arrays import Array, namespace
from canter.policy.noise import Noise, NormalRows
from canter.policy.spaces import Group, Leaves, Space


def stacked(space: Space, count: int) -> Space:
    if count == 1:
        return space
    if isinstance(space, Group):
        return replace(space, parts=tuple(stacked(part, count) for part in space.parts))
    low, high = (side if len(side) == 1 else side * count for side in (space.low, space.high))
    return replace(
        space, shape=(count, *space.shape), low=low, high=high, offset=space.offset * count
    )


class Memory(NamedTuple):
    """The memory of agents that step together, in compiled code. Arrays are [agents, ...]."""

    frames: Leaves  # The stacked observation that each agent will act on next.
    noise: Array
    recurrent_state: Array = None


def first_frames(count: int, observation: Leaves, blank: Leaves = ()) -> Leaves:
    """Repeat each leaf from [B, ...] to [B, count, ...]. A count of 1 adds no axis. A `blank`
    frame takes the place of all but the newest."""
    if count == 1:
        return observation
    if blank:
        pairs = zip(observation, blank, strict=True)
        blanks = tuple(namespace(leaf).broadcast_to(own, leaf.shape) for leaf, own in pairs)
        return next_frames(count, first_frames(count, blanks), observation)
    return tuple(namespace(leaf).repeat(leaf[:, None], count, axis=1) for leaf in observation)


def next_frames(count: int, frames: Leaves, observation: Leaves) -> Leaves:
    if count == 1:
        return observation
    pairs = zip(frames, observation, strict=True)
    return tuple(namespace(old).concat([old[:, 1:], new[:, None]], axis=1) for old, new in pairs)


class MemoryTable:
    """The memory of agents that come and go, and act at different times."""

    def __init__(
        self,
        first_frames: Callable[[Leaves], Leaves],
        leaf_count: int,
        noise: Noise,
        normals: NormalRows,
    ) -> None:
        self._first_frames, self._leaf_count = first_frames, leaf_count
        self._noise, self.normals = noise, normals
        self._frames: dict[Hashable, list[np.ndarray]] = {}  # Each stack without its oldest frame.
        self._states: dict[Hashable, np.ndarray] = {}
        self.held: dict[Hashable, tuple[Leaves, int]] = {}  # Each action, with its steps to go.
        self._noise_state = np.empty((0, *noise.state_shape), np.float32)

    def frames_with(self, agents: Iterable[Hashable], observation: Leaves) -> Leaves:
        """Each agent's stack, with this frame as its newest. A mask leaf passes through."""
        stacks = self._first_frames(observation[: self._leaf_count])
        for row, agent in enumerate(agents):
            for stack, earlier in zip(stacks, self._frames.get(agent, ()), strict=False):
                stack[row, :-1] = earlier
        return (*stacks, *observation[self._leaf_count :])

    def keep_frames(self, agents: Iterable[Hashable], stacks: Leaves) -> None:
        """Remember the stacks that these agents have acted on."""
        for row, agent in enumerate(agents):
            self._frames[agent] = [stack[row, 1:] for stack in stacks[: self._leaf_count]]

    def recurrent_states(self, agents: Iterable[Hashable], size: int) -> np.ndarray:
        """[agents, size], with zeros for an agent that is at the start of an episode."""
        first = np.zeros(size, np.float32)
        return np.array([self._states.get(agent, first) for agent in agents]).reshape(-1, size)

    def keep_recurrent_states(self, agents: Iterable[Hashable], states: np.ndarray) -> None:
        self._states.update(zip(agents, states, strict=True))

    def share(self, other: "MemoryTable") -> None:
        """Use the other's recurrent states, held actions and source of noise."""
        self._states, self.held, self.normals.rng = other._states, other.held, other.normals.rng

    def end_episodes(self, agents: Iterable[Hashable] | None = None) -> None:
        """Forget all but the noise of these agents, or of all agents."""
        for agent in [*self._frames, *self._states, *self.held] if agents is None else agents:
            self.held.pop(agent, None)
            self._frames.pop(agent, None)
            self._states.pop(agent, None)

    def next_colored_noise(self, agents: np.ndarray) -> np.ndarray:
        """The next noise, as [agents, size]. Here `agents` must be small integers."""
        if (newcomers := agents.max() + 1 - len(self._noise_state)) > 0:
            self._noise_state = np.concatenate([self._noise_state, self._normal(newcomers)])
        self._noise_state[agents], noise = self._noise.advance(
            self._noise_state[agents], self._normal(len(agents))
        )
        return noise

    def _normal(self, count: int) -> np.ndarray:
        return self.normals.take(count).reshape(count, *self._noise.state_shape)
