"""Walks a policy's architecture, and writes its deterministic action as an ONNX graph."""

from collections.abc import Sequence

import numpy as np
import onnx

from canter.exporting.graph import Graph
from canter.policy.architecture import Architecture
from canter.policy.arrays import Parameters
from canter.policy.images import Convolution, Image
from canter.policy.layers import LAYER_NORM_EPSILON
from canter.policy.masks import MASK_KEY, MASKED_LOGIT, mask_size
from canter.policy.observations import MEAN, NORMALIZED_LIMITS, SCALE
from canter.policy.spaces import walk


def translate(architecture: Architecture, weights: Parameters) -> onnx.ModelProto:
    return _Translation(architecture, weights).model()


def _port_name(role: str, path: tuple) -> str:
    return ".".join([role, *map(str, path)])


class _Translation:
    def __init__(self, architecture: Architecture, weights: Parameters) -> None:
        self.architecture, self.weights = architecture, weights
        self.reader, self.graph = architecture.observations, Graph()

    def model(self) -> onnx.ModelProto:
        graph, reader = self.graph, self.reader
        leaves = [
            graph.input(_port_name("observation", path), leaf.shape)
            for path, leaf in walk(reader.stacked_space)
        ]
        encoded = [self.image(image, leaves[image.index]) for image in reader.images]
        outputs = self.dense("head", self.hidden(graph.join([*self.vector(leaves), *encoded])))
        self.write_actions(self.sample(outputs, self.mask(leaves)))
        return graph.model()

    def vector(self, leaves: Sequence[str]) -> list[str]:
        graph, reader, parts = self.graph, self.reader, []
        if reader.number_count:
            numbers = graph.join(
                [graph.reshape(leaves[i], size) for i, size in reader.number_parts]
            )
            if reader.normalize:
                numbers = self.standardize(numbers, self.weights[MEAN], self.weights[SCALE])
            parts.append(numbers)
        for index, columns, values in reader.one_hot_tables:
            choices = graph.reshape(leaves[index], reader.leaves[index].size)
            spread = graph.apply("Gather", choices, columns.astype(np.int64), axis=1)
            parts.append(
                graph.cast(graph.apply("Equal", spread, values.astype(np.float32)), np.float32)
            )
        return parts

    def standardize(self, values: str, mean: np.ndarray, scale: np.ndarray) -> str:
        centered = self.graph.apply("Sub", values, mean)
        return self.graph.clip(self.graph.apply("Mul", centered, scale), *NORMALIZED_LIMITS)

    def image(self, image: Image, values: str) -> str:
        """ONNX has its channels first."""
        graph, name, shapes = self.graph, f"trunk.{image.name}", image.layer_shapes()
        values = graph.reshape(values, image.channels // image.colors, *image.sides, image.colors)
        values = graph.apply("Transpose", values, perm=[0, 1, 4, 2, 3])
        values = graph.reshape(values, image.channels, *image.sides)
        mean, scale = self.reader.image_statistics(self.weights, image)
        values = self.standardize(values, mean[:, None, None], scale[:, None, None])
        for index, layer in enumerate(image.convolutions):
            height, width, _ = shapes[index]
            values = graph.apply(
                "Conv",
                values,
                _kernel(self.weights[f"{name}.{index}.weight"], layer),
                self.weights[f"{name}.{index}.bias"],
                strides=[layer.stride] * 2,
                pads=[0, 0, -height % layer.stride, -width % layer.stride],
            )
            values = graph.apply("Relu", values)
        values = graph.apply("Flatten", graph.apply("Transpose", values, perm=[0, 2, 3, 1]))
        return graph.apply("Relu", self.dense(f"{name}.dense", values))

    def dense(self, name: str, values: str) -> str:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return self.graph.apply("Gemm", values, weight, bias)

    def hidden(self, values: str) -> str:
        graph, architecture = self.graph, self.architecture
        for index in range(len(architecture.hidden)):
            values = self.dense(f"trunk.{index}", values)
            if architecture.layer_norm:
                own = (self.weights[f"trunk.{index}.{part}"] for part in ("gain", "shift"))
                values = graph.apply("LayerNormalization", values, *own, epsilon=LAYER_NORM_EPSILON)
            if architecture.activation == "swish":
                values = graph.apply("Mul", values, graph.apply("Sigmoid", values))
            else:
                values = graph.apply(architecture.activation.title(), values)
        return values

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
        mean_columns, std_columns, *branches = architecture.output_columns
        if architecture.actions.continuous_size:
            mean = graph.columns(outputs, mean_columns)
            is_squashed = architecture.head in ("bounded", "squashed")
            parts.append(graph.apply("Tanh", mean) if is_squashed else mean)
        for columns in branches:
            logits = graph.columns(outputs, columns)
            if mask is not None:
                own = slice(columns.start - std_columns.stop, columns.stop - std_columns.stop)
                logits = graph.apply("Where", graph.columns(mask, own), logits, MASKED_LOGIT)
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


def _kernel(weight: np.ndarray, layer: Convolution) -> np.ndarray:
    """From the order of `patches` to [filters, channels, rows, columns]."""
    span = layer.kernel // layer.stride
    blocks = weight.reshape(span, span, layer.stride, layer.stride, -1, layer.filters)
    return blocks.transpose(5, 4, 0, 2, 1, 3).reshape(layer.filters, -1, layer.kernel, layer.kernel)
