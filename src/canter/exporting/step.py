"""One step of a policy in a graph. Each format gives it inputs, and takes the parts it wants."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from canter.exporting.blocks import NetworkWriter
from canter.exporting.critics import write_value
from canter.exporting.graph import Graph, floats
from canter.exporting.heads import HeadWriter
from canter.exporting.sets import with_padding_masked
from canter.exporting.subject import Subject
from canter.policy.masks import MASKED_LOGIT
from canter.policy.observations import ObservationReader

LARGEST_OUTPUT = -float(MASKED_LOGIT) / 2  # So that any allowed value beats a masked one.


class Step:
    def __init__(
        self,
        graph: Graph,
        subject: Subject,
        leaves: Sequence[str],
        state: str,
        mask: str | None,
        guard: Callable[[str], str] = lambda outputs: outputs,
    ) -> None:
        """`leaves` have their frames stacked. `state` is [B, state_size], if there is memory.
        `guard` is given the output layer's tensor, and deals with any NaN in it."""
        self._graph, self._subject, architecture = graph, subject, subject.architecture
        self._state = state
        self._actor = NetworkWriter(graph, architecture, subject.weights, leaves, state)
        both = subject.weights | subject.critic
        self._critic = NetworkWriter(graph, architecture, both, leaves, state)
        outputs = self._actor.product("head", self._actor.features(architecture.trunk))
        columns = architecture.output.columns
        self.outputs = guard(self._actor.sets.pointed(outputs, columns[1].stop, columns[-1].stop))
        self.head = HeadWriter(graph, architecture, subject.weights, self.outputs, mask)

    @cached_property
    def value(self) -> str:
        """[B, 1]"""
        return write_value(self._critic, self.head, self._subject.critic)

    def sample(self, noise: str | None) -> str:
        """The one to act on, which may be an earlier step's."""
        sample, subject = self.head.sample(noise), self._subject
        if not subject.held_size:
            return sample
        held = self._graph.columns(self._state, slice(subject.memory_size, subject.state_size - 1))
        return self.unless_holding(sample, held)

    def unless_holding(self, new: str, old: str) -> str:
        """`old` in the middle of an `action_repeat`, and otherwise `new`."""
        if not self._subject.held_size:
            return new
        return self._graph.apply(
            "Where", self._graph.apply("Greater", self._left, floats(0)), old, new
        )

    def next_state(self, sample: str | None) -> str:
        """`sample` is None where the policy does not remember its last action."""
        graph, subject, parts = self._graph, self._subject, []
        if size := subject.memory_size:
            memories = self._next_memories(sample)
            if not subject.held_size:
                return memories
            parts.append(self.unless_holding(memories, graph.columns(self._state, slice(0, size))))
        assert sample
        whole = graph.constant(floats(subject.architecture.action_repeat))
        left = graph.apply("Sub", self.unless_holding(whole, self._left), floats(1))
        return graph.join([*parts, sample, left])

    @cached_property
    def _left(self) -> str:
        size = self._subject.state_size
        return self._graph.columns(self._state, slice(size - 1, size))

    def _next_memories(self, sample: str | None) -> str:
        parts = list(self._actor.cells)
        if sample is not None and self._subject.architecture.last_action_size:
            parts += self.head.features(sample)
        if self._subject.critic_memory:
            _ = self.value  # Its cell is written along with it.
            parts += self._critic.cells
        return self._graph.join(parts)


def combined_mask(
    graph: Graph, reader: ObservationReader, leaves: Sequence[str], given: str | None
) -> str | None:
    """True where both a mask within the observation and the `given` one allow a value."""
    frames, masks = reader.frame_stack, []
    if reader.mask_parts and reader.layout.pointer:  # Its size is free, and there are no frames.
        flat = [
            graph.apply("Reshape", leaves[at], np.array([0, -1])) for at, _ in reader.mask_parts
        ]
        masks.append(graph.cast(graph.join(flat), bool))
    elif reader.mask_parts:
        newest = [
            graph.columns(
                graph.reshape(leaves[index], frames * size),
                slice((frames - 1) * size, frames * size),
            )
            for index, size in reader.mask_parts
        ]
        masks.append(graph.cast(graph.join(newest), bool))
    if given is not None:
        masks.append(graph.cast(given, bool))
    both = graph.apply("And", *masks) if len(masks) > 1 else next(iter(masks), None)
    return with_padding_masked(graph, reader, leaves, both)
