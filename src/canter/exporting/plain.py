"""A policy as a plain ONNX model: from raw observations to its deterministic action."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx

from canter.exporting.blocks import STATE_IN, STATE_OUT, NetworkWriter
from canter.exporting.graph import floats
from canter.policy.architecture import Architecture
from canter.policy.arrays import Parameters
from canter.policy.masks import MASK_KEY, MASKED_LOGIT, mask_size
from canter.policy.spaces import walk

OPSET = 17


def translate(architecture: Architecture, weights: Parameters) -> onnx.ModelProto:
    return _ModelWriter(architecture, weights, OPSET).model()


def _port_name(role: str, path: tuple) -> str:
    return ".".join([role, *map(str, path)])


class _ModelWriter(NetworkWriter):
    def model(self) -> onnx.ModelProto:
        leaves = [
            self.graph.input(_port_name("observation", path), leaf.shape)
            for path, leaf in walk(self.reader.stacked_space)
        ]
        sample = self.sample(self.outputs(leaves), self.mask(leaves))
        self.write_actions(sample)
        if size := self.architecture.recurrent_size:
            self.graph.input(STATE_IN, [size])
            state = self.graph.join([self.cells, *self.action_features(sample)])
            self.graph.output(STATE_OUT, state, np.float32, [size])
        return self.graph.model()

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

    def sample(self, outputs: str, mask: str | None) -> str:
        graph, architecture, parts = self.graph, self.architecture, []
        mean_columns, std_columns, *branches = architecture.output.columns
        if architecture.actions.continuous_size:
            mean = graph.columns(outputs, mean_columns)
            parts.append(graph.apply("Tanh", mean) if architecture.output.uses_tanh else mean)
        for columns in branches:
            logits = graph.columns(outputs, columns)
            if mask is not None:
                span = slice(columns.start - std_columns.stop, columns.stop - std_columns.stop)
                logits = graph.apply("Where", graph.columns(mask, span), logits, MASKED_LOGIT)
            parts.append(graph.cast(graph.apply("ArgMax", logits, axis=1), np.float32))
        return graph.join(parts)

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
