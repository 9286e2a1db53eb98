"""The graphs of a header's functions. They check their inputs, and stack frames themselves.

Their ports are named as the arrays of the C functions are, with "next_" for what is written to the
state.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from canter.exporting.columns import code_of, number_of
from canter.exporting.graph import Graph, floats
from canter.exporting.heads import HeadWriter
from canter.exporting.step import LARGEST_OUTPUT, Step, combined_mask
from canter.exporting.subject import Subject
from canter.policy.actions import bounds_inside
from canter.policy.departures import NO_DEPARTURES
from canter.policy.masks import mask_size
from canter.policy.spaces import leaves_of

# The codes that a function returns, from 1 up, with their meanings.
FAULTS = {
    "BAD_OBSERVATION": "A reading is not finite, or is a choice or a byte that cannot be.",
    "BAD_MASK": "The mask is missing, has a fraction or a negative, or leaves a choice no value.",
    "OVERFLOW": "A reading is so large that the network overflowed.",
}


def for_acting(subject: Subject, macro: str) -> Graph:
    reader = _Reader(subject, macro)
    graph, step, head = reader.graph, reader.step(), subject.architecture.output
    noise = graph.apply("Normals", size=head.noise_size) if subject.samples else None
    sample = step.sample(noise)
    _add_action(graph, subject, step.head, sample)
    if subject.state_size:
        _add_output(graph, "next_memory", graph.finite(step.next_state(sample), LARGEST_OUTPUT))
    if reader.later_frames:
        _add_output(
            graph,
            "next_frames",
            step.unless_holding(graph.join(reader.later_frames), reader.kept_frames),
        )
        _add_output(graph, "next_has_frames", graph.constant(floats(1)))
    return graph


def for_a_fault(subject: Subject, macro: str) -> Graph:
    """The action that outputs of 0 stand for: the middle of a range, or the first allowed value."""
    reader = _Reader(subject, macro)
    graph, architecture = reader.graph, replace(subject.architecture, departures=NO_DEPARTURES)
    zeros = graph.constant(np.zeros((1, architecture.output.columns[-1].stop), np.float32))
    head = HeadWriter(graph, architecture, subject.weights, zeros, reader.mask)
    _add_action(graph, subject, head, head.sample(None))
    return graph


def for_probabilities(subject: Subject, macro: str) -> Graph:
    return _for_output(subject, macro, "probabilities", lambda step: step.head.probabilities())


def for_value(subject: Subject, macro: str) -> Graph:
    return _for_output(subject, macro, "value", lambda step: step.value)


def _for_output(subject: Subject, macro: str, name: str, write: Callable[[Step], str]) -> Graph:
    reader = _Reader(subject, macro)
    _add_output(reader.graph, name, reader.finite(write(reader.step())))
    return reader.graph


def _add_output(graph: Graph, name: str, tensor: str) -> None:
    graph.output(name, tensor, np.float32, ())  # C needs no shape.


def _add_action(graph: Graph, subject: Subject, head: HeadWriter, sample: str) -> None:
    parts: list[str] = []
    for leaf, values in zip(subject.architecture.actions.leaves, head.actions(sample), strict=True):
        if leaf.kind == "box" and leaf.dtype != "float32":  # A float may round past its bounds.
            values = graph.clip(values, *bounds_inside(*leaf.bounds, np.float32, leaf.dtype))
        parts.append(number_of(graph, subject.column("actions", len(parts)), values))
    _add_output(graph, "action", graph.join(parts))


class _Reader:
    """Starts a graph with the observation and the mask."""

    def __init__(self, subject: Subject, macro: str) -> None:
        self.graph, self._subject, self._macro = Graph(), subject, macro
        graph, architecture = self.graph, subject.architecture
        self._leaves = leaves = leaves_of(architecture.observation_space)
        self._flat = graph.input("observation", [sum(leaf.size for leaf in leaves)])
        if any(leaf.offset for leaf in leaves):
            offsets = np.concatenate([leaf.offsets.ravel() for leaf in leaves])
            self._flat = graph.apply("Shift", self._flat, offsets)
        parts = enumerate(self._cut(self._flat, 1))
        self._frame = [code_of(graph, subject.column("observations", at), own) for at, own in parts]
        self.later_frames: list[str] = []  # What the next step's stacks begin with.
        self._stacks = self._stacked() if architecture.frame_stack > 1 else self._frame
        self._given = None
        if size := mask_size(architecture.action_space):
            self._given = graph.optional_input("mask", [size], floats(1))
        reader = architecture.observations
        pairs = zip(self._stacks, reader.leaves, strict=True)
        self._shaped = [graph.reshape(values, *leaf.shape) for values, leaf in pairs]
        self.mask = combined_mask(graph, reader, self._shaped, self._given)

    def step(self) -> Step:
        """Check the inputs, and write the network."""
        graph, subject = self.graph, self._subject
        self._require(graph.apply("IsFinite", self._flat), "BAD_OBSERVATION")
        for leaf, values in zip(self._leaves, self._frame, strict=True):
            if leaf.kind == "choice" or leaf.dtype == "uint8":
                bounds = leaf.bounds if leaf.kind == "choice" else (floats(0), floats(255))
                self._require(self._is_whole_within(values, *bounds), "BAD_OBSERVATION")
        if self.mask and self._given:
            self._require(graph.apply("IsFinite", self._given), "BAD_MASK")
            self._require(self._is_whole_within(self._given, floats(0), floats(np.inf)), "BAD_MASK")
            ends = np.cumsum(branches := subject.architecture.actions.branches).tolist()
            for size, end in zip(branches, ends, strict=True):
                allowed = graph.columns(self.mask, slice(end - size, end))
                self._require(graph.total(allowed, axis=1), "BAD_MASK")
        state = graph.input("memory", [subject.state_size]) if subject.state_size else ""

        def guard(outputs: str) -> str:
            return graph.clip(self.finite(outputs), floats(-LARGEST_OUTPUT), floats(LARGEST_OUTPUT))

        return Step(graph, subject, self._shaped, state, self.mask, guard)

    def finite(self, tensor: str) -> str:
        self._require(self.graph.apply("IsFinite", tensor), "OVERFLOW")
        return tensor

    def _require(self, condition: str, fault: str) -> None:
        self.graph.apply("Require", condition, fault=f"{self._macro}_{fault}")

    def _is_whole_within(self, values: str, low: np.ndarray, high: np.ndarray) -> str:
        nearest = self.graph.apply("Round", self.graph.clip(values, low, high))
        return self.graph.apply("Equal", values, nearest)

    def _cut(self, flat: str, frames: int) -> list[str]:
        """One part for each leaf, from a row that has so many frames of each in turn."""
        ends = np.cumsum([frames * leaf.size for leaf in self._leaves]).tolist()
        spans = map(slice, [0, *ends], ends)
        return [self.graph.columns(flat, span) for span in spans]

    def _stacked(self) -> list[str]:
        graph, count, stacks = self.graph, self._subject.architecture.frame_stack - 1, []
        size = count * sum(leaf.size for leaf in self._leaves)
        kept = self.kept_frames = graph.input("frames", [size])
        has_frames = graph.input("has_frames", [1])
        blank = [own.ravel() for own in self._subject.architecture.observations.blank_frame]
        parts = self._leaves, self._frame, self._cut(kept, count), blank or self._frame
        for leaf, new, old, first in zip(*parts, strict=True):
            old = graph.apply("Where", has_frames, graph.reshape(old, count, leaf.size), first)
            stack = graph.join([graph.reshape(old, count * leaf.size), new])
            self.later_frames.append(
                graph.columns(stack, slice(leaf.size, (count + 1) * leaf.size))
            )
            stacks.append(stack)
        return stacks
