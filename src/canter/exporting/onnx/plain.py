"""A policy as a plain ONNX model: from raw observations to a valid action, whatever they hold."""

import json
from functools import partial

import numpy as np

from canter.exporting.graph import Graph
from canter.exporting.onnx.model import to_onnx
from canter.exporting.step import LARGEST_OUTPUT, Step, combined_mask
from canter.exporting.subject import Subject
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
    leaves = [_observation(graph, *part) for part in walk(reader.stacked_space)]
    if architecture.separate_mask:
        given = graph.input(MASK_KEY, [mask_size(architecture.action_space)])
    state = graph.input(STATE_IN, [size]) if size else ""
    finite = partial(graph.finite, limit=LARGEST_OUTPUT)
    step = Step(graph, subject, leaves, state, combined_mask(graph, reader, leaves, given), finite)
    noise = _noise(graph, step.outputs, architecture.output.noise_size) if subject.samples else None
    sample = step.head.sample(noise)
    parts = zip(walk(architecture.action_space), step.head.actions(sample), strict=True)
    for (path, leaf), values in parts:
        shaped = graph.reshape(values, *leaf.shape)
        graph.output(_port_name("action", path), shaped, leaf.dtype, leaf.shape)
    if size:  # One bad reading must not spoil the rest of the episode.
        graph.output(STATE_OUT, finite(step.next_state(sample)), np.float32, [size])
    add_further_outputs(graph, subject, step)
    for (path, leaf), blank in zip(walk(reader.space), reader.blank_frame, strict=False):
        graph.metadata[_port_name("blank_frame", path)] = json.dumps(as_given(leaf, blank).tolist())
    return to_onnx(graph, OPSET)


def add_further_outputs(graph: Graph, subject: Subject, step: Step) -> None:
    if subject.has_probabilities:
        shape = [subject.probability_count]
        graph.output("probabilities", step.head.probabilities(), np.float32, shape)
    if subject.critic:
        graph.output("value", graph.reshape(step.value), np.float32, [])


def _port_name(role: str, path: tuple) -> str:
    return ".".join([role, *map(str, path)])


def _observation(graph: Graph, path: tuple, leaf: Leaf) -> str:
    name = _port_name("observation", path)
    if not leaf.offset:
        return graph.input(name, leaf.shape)
    exact = graph.input(name, leaf.shape, np.float64)
    return graph.cast(graph.apply("Sub", exact, leaf.offsets), np.float32)


def _noise(graph: Graph, outputs: str, size: int) -> str:
    """Standard normal numbers [B, size]: the caller's, or else the runtime's own."""
    shaped = graph.apply("Mul", graph.columns(outputs, slice(0, 1)), np.zeros(size, np.float32))
    given = graph.optional_input(NOISE, [size], graph.apply("RandomNormalLike", shaped))
    return graph.finite(given, _LARGEST_NOISE)
