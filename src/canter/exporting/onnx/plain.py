"""A policy as a plain ONNX model: from raw observations to a valid action, whatever they hold."""

import json
from dataclasses import asdict
from functools import partial

import numpy as np

from canter.exporting.columns import code_of, number_of
from canter.exporting.graph import Graph
from canter.exporting.onnx.model import to_onnx
from canter.exporting.step import LARGEST_OUTPUT, Step, combined_mask
from canter.exporting.subject import Subject
from canter.policy.architecture import Architecture
from canter.policy.batching import as_given
from canter.policy.masks import MASK_KEY, mask_size
from canter.policy.spaces import Leaf, walk

OPSET = 17
STATE_IN, STATE_OUT = "recurrent_in", "recurrent_out"  # The ports of a policy with memory.
NOISE = "noise"  # The optional input of a model that samples.
_LARGEST_NOISE = 100.0


def translate(subject: Subject) -> bytes:
    graph, architecture, size = Graph(), subject.architecture, subject.state_size
    reader, given = architecture.observations, None
    free = _free_axes(architecture)
    parts = enumerate(walk(reader.stacked_space))
    leaves = [
        _observation(graph, architecture, path, leaf, free.get(index))
        for index, (path, leaf) in parts
    ]
    for index, leaf in enumerate(reader.leaves):
        if (column := subject.column("observations", index)) and column.has_other_codes:
            code = code_of(graph, column, graph.reshape(leaves[index], 1))
            leaves[index] = graph.reshape(code, *leaf.shape)
    if architecture.separate_mask:
        given = graph.input(
            MASK_KEY, [_size(architecture, mask_size(architecture.action_space), "values")]
        )
    state = graph.input(STATE_IN, [size]) if size else ""
    finite = partial(graph.finite, limit=LARGEST_OUTPUT)
    step = Step(graph, subject, leaves, state, combined_mask(graph, reader, leaves, given), finite)
    noise = _noise(graph, step, architecture) if subject.samples else None
    sample = step.sample(noise)
    actions = zip(walk(architecture.action_space), step.head.actions(sample), strict=True)
    for index, ((path, leaf), values) in enumerate(actions):
        number = number_of(graph, subject.column("actions", index), values)
        dtype = leaf.dtype if number == values else np.float32
        graph.output(
            _port_name("action", path), graph.reshape(number, *leaf.shape), dtype, leaf.shape
        )
    if subject.columns.actions:
        graph.metadata["columns"] = json.dumps(asdict(subject.columns))
    if size:  # One bad reading must not spoil the rest of the episode.
        graph.output(STATE_OUT, finite(step.next_state(sample)), np.float32, [size])
    add_further_outputs(graph, subject, step)
    for (path, leaf), blank in zip(walk(reader.space), reader.blank_frame, strict=False):
        graph.metadata[_port_name("blank_frame", path)] = json.dumps(as_given(leaf, blank).tolist())
    return to_onnx(graph, OPSET)


def add_further_outputs(graph: Graph, subject: Subject, step: Step) -> None:
    if subject.has_probabilities:
        shape = [_size(subject.architecture, subject.probability_count, "probabilities")]
        graph.output("probabilities", step.head.probabilities(), np.float32, shape)
    if subject.critic:
        graph.output("value", graph.reshape(step.value), np.float32, [])


def _port_name(role: str, path: tuple) -> str:
    return ".".join([role, *map(str, path)])


def _size(architecture: Architecture, usual: int, name: str) -> int | str:
    """Of an axis that grows with a pointer's rows."""
    return name if architecture.set_layout.pointer else usual


def _free_axes(architecture: Architecture) -> dict[int, str]:
    """The name of the first axis of each leaf that may have any length."""
    layout, masks = architecture.set_layout, dict(architecture.observations.mask_parts)
    rows = {index: f"rows{place}" for place, own in enumerate(layout.sets) for index in own.indices}
    return dict.fromkeys(masks if layout.pointer else (), "values") | rows


def _observation(
    graph: Graph, architecture: Architecture, path: tuple, leaf: Leaf, first_axis: str | None
) -> str:
    name, times = _port_name("observation", path), spacing_of_frames(architecture)
    frames = [first_axis or (leaf.shape[0] - 1) * times + 1] if leaf.shape else []
    values = graph.input(
        name, [*frames, *leaf.shape[1:]], np.float64 if leaf.offset else np.float32
    )
    offsets = leaf.offsets[:1] if first_axis else leaf.offsets
    if times > 1:
        values = graph.apply("Gather", values, times * np.arange(leaf.shape[0]), axis=1)
    return graph.cast(graph.apply("Sub", values, offsets), np.float32) if leaf.offset else values


def spacing_of_frames(architecture: Architecture) -> int:
    """The caller stacks the frame of every step, and the policy reads those that it decided on."""
    return architecture.action_repeat if architecture.frame_stack > 1 else 1


def _noise(graph: Graph, step: Step, architecture: Architecture) -> str:
    """Standard normal numbers [B, noise_size]: the caller's, or else the runtime's own."""
    means = [step.head.mean] if architecture.actions.continuous_size else []
    shaped = graph.join([*means, *(own for logits in step.head.logits() for own in [logits] * 2)])
    size = _size(architecture, architecture.output.noise_size, "draws")
    given = graph.optional_input(NOISE, [size], graph.apply("RandomNormalLike", shaped))
    return graph.finite(given, _LARGEST_NOISE)
