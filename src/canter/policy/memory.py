"""Frame stacking. Each leaf gains a first axis of frames, with the newest last.

At the start of an episode the stack is filled with its first frame.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from canter.policy.arrays import Array, namespace
from canter.policy.spaces import Group, Leaves, Space


def stacked(space: Space, count: int) -> Space:
    if count == 1:
        return space
    if isinstance(space, Group):
        return replace(space, parts=tuple(stacked(part, count) for part in space.parts))
    low, high = (side if len(side) == 1 else side * count for side in (space.low, space.high))
    return replace(space, shape=(count, *space.shape), low=low, high=high)


def filled(frame: Array, count: int) -> Array:
    """[B, ...] to [B, count, ...]."""
    return namespace(frame).repeat(frame[:, None], count, axis=1)


def pushed(stack: Array, frame: Array) -> Array:
    return namespace(stack).concat([stack[:, 1:], frame[:, None]], axis=1)


class FrameStacks:
    """The recent frames of each agent that is in the middle of an episode."""

    def __init__(self, count: int, leaf_count: int) -> None:
        self._count, self._leaf_count = count, leaf_count
        self._earlier: dict[Hashable, list[np.ndarray]] = {}  # All but the frame to come.

    def peek(self, agents: Sequence[Hashable], observation: Leaves) -> Leaves:
        """Each agent's stack, with this frame as its newest. A mask leaf passes through."""
        if self._count == 1:
            return observation
        stacks = [filled(leaf, self._count) for leaf in observation[: self._leaf_count]]
        for row, agent in enumerate(agents):
            for stack, earlier in zip(stacks, self._earlier.get(agent, ()), strict=False):
                stack[row, :-1] = earlier
        return (*stacks, *observation[self._leaf_count :])

    def keep(self, agents: Sequence[Hashable], stacks: Leaves) -> None:
        """Note that the agents have acted on these stacks."""
        for row, agent in enumerate(agents if self._count > 1 else ()):
            self._earlier[agent] = [stack[row, 1:] for stack in stacks[: self._leaf_count]]

    def forget(self, agents: Sequence[Hashable] | None = None) -> None:
        for agent in list(self._earlier) if agents is None else agents:
            self._earlier.pop(agent, None)
