"""A policy as a plain ONNX model: from raw observations to a valid action, whatever they hold."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx

from canter.exporting.blocks import STATE_IN, STATE_OUT, NetworkWriter
from canter.exporting.graph import floats
from canter.policy.architecture import Architecture
from canter.policy.arrays import Parameters
from canter.policy.heads import LARGEST_EPSILON, LOG_STD_LIMITS
from canter.policy.masks import MASK_KEY, MASKED_LOGIT, mask_size
from canter.policy.spaces import Leaf, walk

OPSET = 17
NOISE = "noise"  # The optional input of a model that samples.
_LARGEST_OUTPUT = -float(MASKED_LOGIT) / 2  # So that any allowed value beats a masked one.
_LARGEST_NOISE = 100.0


def translate(
    architecture: Architecture, weights: Parameters, deterministic: bool
) -> onnx.ModelProto:
    return _ModelWriter(architecture, weights, OPSET).model(deterministic)


def _port_name(role: str, path: tuple) -> str:
    return ".".join([role, *map(str, path)])


class _ModelWriter(NetworkWriter):
    def model(self, deterministic: bool) -> onnx.ModelProto:
        graph = self.graph
        leaves = [self.observation(*part) for part in walk(self.reader.stacked_space)]
        outputs, mask = graph.finite(self.outputs(leaves), _LARGEST_OUTPUT), self.mask(leaves)
        if size := self.architecture.recurrent_size:
            graph.input(STATE_IN, [size])
        sample = self.sample(outputs, mask, None if deterministic else self.noise(outputs))
        self.write_actions(sample)
        if size:  # One bad reading must not spoil the rest of the episode.
            cells = graph.finite(self.cells, _LARGEST_OUTPUT)
            state = graph.join([cells, *self.action_features(sample)])
            graph.output(STATE_OUT, state, np.float32, [size])
        return graph.model()

    def observation(self, path: tuple, leaf: Leaf) -> str:
        graph, name = self.graph, _port_name("observation", path)
        if not leaf.offset:
            return graph.input(name, leaf.shape)
        exact = graph.input(name, leaf.shape, np.float64)
        return graph.cast(graph.apply("Sub", exact, leaf.offsets), np.float32)

    def noise(self, outputs: str) -> str:
        """Standard normal numbers [B, noise_size]: the caller's, or else the runtime's own."""
        graph, size = self.graph, self.architecture.output.noise_size
        shaped = graph.apply("Mul", graph.columns(outputs, slice(0, 1)), np.zeros(size, np.float32))
        given = graph.optional_input(NOISE, [size], graph.apply("RandomNormalLike", shaped))
        return graph.finite(given, _LARGEST_NOISE)

    def action_features(self, sample: str) -> Iterator[str]:
        """As `ActionWriter.features`."""
        graph, actions = self.graph, self.architecture.actions
        if size := actions.continuous_size:
            scaled = graph.apply(
                "Mul", graph.columns(sample, slice(0, size)), floats(actions.scale)
            )
            yield graph.clip(scaled, floats(-1), floats(1))
        for column, count in enumerate(actions.branches, size):
            choice = graph.columns(sample, slice(column, column + 1))
            yield graph.cast(graph.apply("Equal", choice, floats(*range(count))), np.float32)

    def mask(self, leaves: Sequence[str]) -> str | None:
        graph, frames, masks = self.graph, self.reader.frame_stack, []
        if self.reader.mask_parts:
            newest = [
                graph.columns(
                    graph.reshape(leaves[index], frames * size),
                    slice((frames - 1) * size, frames * size),
                )
                for index, size in self.reader.mask_parts
            ]
            masks.append(graph.cast(graph.join(newest), bool))
        if self.architecture.separate_mask:
            given = graph.input(MASK_KEY, [mask_size(self.architecture.action_space)])
            masks.append(graph.cast(given, bool))
        return graph.apply("And", *masks) if len(masks) > 1 else next(iter(masks), None)

    def sample(self, outputs: str, mask: str | None, noise: str | None) -> str:
        """As `Head.sample`, or without noise as `Head.mode`."""
        graph, apply, head, parts = self.graph, self.graph.apply, self.architecture.output, []
        _, std_columns, *branches = head.columns
        if start := head.actions.continuous_size:
            parts.append(self.continuous(outputs, noise and graph.columns(noise, slice(0, start))))
        for columns in branches:
            logits, count = graph.columns(outputs, columns), columns.stop - columns.start
            if mask is not None:
                span = slice(columns.start - std_columns.stop, columns.stop - std_columns.stop)
                logits = apply("Where", graph.columns(mask, span), logits, MASKED_LOGIT)
            if noise is not None:  # As `gumbel_max`.
                logits = self.epsilon_greedy(logits, count) if head.gives_q_values else logits
                squares = apply("Mul", noise, noise)
                pair = (
                    graph.columns(squares, slice(at, at + count)) for at in (start, start + count)
                )
                gumbel = apply("Log", apply("Add", apply("Add", *pair), floats(1e-30)))
                logits, start = apply("Sub", logits, gumbel), start + 2 * count
            parts.append(graph.cast(apply("ArgMax", logits, axis=1), np.float32))
        return graph.join(parts)

    def continuous(self, outputs: str, noise: str | None) -> str:
        graph, apply, head = self.graph, self.graph.apply, self.architecture.output
        values = graph.columns(outputs, head.columns[0])
        values = apply("Tanh", values) if head.squashes_mean else values
        if noise is not None:
            std: str | np.ndarray
            if head.learns_std_by_state:
                limits = map(floats, LOG_STD_LIMITS)
                std = apply("Exp", graph.clip(graph.columns(outputs, head.columns[1]), *limits))
            else:
                std = np.exp(self.weights["log_std"])
            values = apply("Add", values, apply("Mul", noise, std))
        return apply("Tanh", values) if head.squashes_sample else values

    def epsilon_greedy(self, values: str, count: int) -> str:
        """As the function of that name in heads.py."""
        graph, apply = self.graph, self.graph.apply
        epsilon = np.minimum(self.weights["epsilon"], LARGEST_EPSILON).reshape(1)
        allowed = apply("Greater", values, MASKED_LOGIT)
        how_many = apply("Max", graph.total(graph.cast(allowed, np.float32), axis=1), floats(1))
        is_best = apply("Equal", apply("ArgMax", values, axis=1), np.arange(count, dtype=np.int64))
        favour = apply("Mul", graph.cast(is_best, np.float32), 1 - epsilon)
        chances = apply("Add", apply("Add", apply("Div", epsilon, how_many), favour), floats(1e-30))
        return apply("Where", allowed, apply("Log", chances), MASKED_LOGIT)

    def write_actions(self, sample: str) -> None:
        graph, architecture = self.graph, self.architecture
        paths = (path for path, _ in walk(architecture.action_space))
        for path, decoding in zip(paths, architecture.actions.decodings, strict=True):
            leaf, columns, scale, offset, low, high = decoding
            values = graph.cast(graph.columns(sample, columns), low.dtype)
            values = values if scale is None else graph.apply("Mul", values, scale)
            values = values if offset is None else graph.apply("Add", values, offset)
            if leaf.kind == "box":
                is_whole = np.dtype(leaf.dtype).kind != "f"
                values = graph.clip(graph.apply("Round", values) if is_whole else values, low, high)
            values = graph.reshape(graph.cast(values, leaf.dtype), *leaf.shape)
            graph.output(_port_name("action", path), values, leaf.dtype, leaf.shape)
