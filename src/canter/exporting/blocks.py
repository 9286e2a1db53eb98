"""Walks a policy's architecture, and writes its layers into an ONNX graph."""

import math
from collections.abc import Sequence

import numpy as np

from canter.exporting.graph import Graph, floats
from canter.policy.architecture import Architecture
from canter.policy.arrays import Parameters
from canter.policy.blocks.dense import LAYER_NORM_EPSILON
from canter.policy.blocks.entities import PADDING_BELOW, EntitySet
from canter.policy.blocks.images import Convolution, Image
from canter.policy.masks import MASKED_LOGIT
from canter.policy.observations import MEAN, NORMALIZED_LIMITS, SCALE


class NetworkWriter:
    """Keeps to operators that opset 9 has and that Unity's own models use, as far as it can."""

    def __init__(self, architecture: Architecture, weights: Parameters, opset: int) -> None:
        self.architecture, self.weights = architecture, weights
        self.reader, self.graph = architecture.observations, Graph(opset)

    def outputs(self, leaves: Sequence[str]) -> str:
        """From an observation's leaves to the output layer."""
        parts = self._vector(leaves)
        parts += [self._image(image, leaves[image.index]) for image in self.reader.images]
        parts += [self._entities(each, leaves[each.index]) for each in self.reader.entity_sets]
        return self._dense("head", self._hidden(self.graph.join(parts)))

    def masked(self, logits: str, allowed: str) -> str:
        """`allowed` holds 1 and 0."""
        apply = self.graph.apply
        penalty = apply("Mul", apply("Sub", floats(1), allowed), floats(float(MASKED_LOGIT)))
        return apply("Add", apply("Mul", logits, allowed), penalty)

    def _vector(self, leaves: Sequence[str]) -> list[str]:
        graph, reader, parts = self.graph, self.reader, []
        if reader.number_count:
            flat = [graph.reshape(leaves[index], size) for index, size in reader.number_parts]
            for place in reader.camera_bytes:
                flat[place] = graph.apply("Div", flat[place], floats(255))
            numbers = graph.join(flat)
            if reader.normalize:
                numbers = self._standardize(numbers, self.weights[MEAN], self.weights[SCALE])
            parts.append(numbers)
        for index, columns, values in reader.one_hot_tables:
            choices = graph.reshape(leaves[index], reader.leaves[index].size)
            spread = graph.apply("Gather", choices, columns.astype(np.int64), axis=1)
            is_equal = graph.apply("Equal", spread, values.astype(np.float32))
            parts.append(graph.cast(is_equal, np.float32))
        return parts

    def _standardize(self, values: str, mean: np.ndarray, scale: np.ndarray) -> str:
        scaled = self.graph.apply("Mul", self.graph.apply("Sub", values, mean), scale)
        return self.graph.clip(scaled, *NORMALIZED_LIMITS) if self.reader.normalize else scaled

    def _image(self, image: Image, values: str) -> str:
        """ONNX has its channels first."""
        graph, name, shapes = self.graph, f"trunk.{image.name}", image.layer_shapes()
        if image.colors > 1:
            planes = image.channels // image.colors
            values = graph.reshape(values, planes, *image.sides, image.colors)
            values = graph.apply("Transpose", values, perm=[0, 1, 4, 2, 3])
        if image.colors > 1 or image.shape != (image.channels, *image.sides):
            values = graph.reshape(values, image.channels, *image.sides)
        mean, scale = self.reader.image_statistics(self.weights, image)
        values = self._standardize(values, mean[None, :, None, None], scale[None, :, None, None])
        for index, layer in enumerate(image.convolutions):
            height, width, _ = shapes[index]
            values = graph.apply(
                "Conv",
                values,
                _kernel(self.weights[f"{name}.{index}.weight"], layer),
                self.weights[f"{name}.{index}.bias"],
                kernel_shape=[layer.kernel] * 2,
                strides=[layer.stride] * 2,
                pads=[0, 0, -height % layer.stride, -width % layer.stride],
            )
            values = graph.apply("Relu", values)
        weight = self.weights[f"{name}.dense.weight"].reshape(*shapes[-1], -1).transpose(2, 0, 1, 3)
        values = graph.apply(
            "Gemm",
            graph.reshape(values, math.prod(shapes[-1])),
            weight.reshape(-1, image.feature_size),
            self.weights[f"{name}.dense.bias"],
        )
        values = self._standardize_rows(values) if image.standardizes_features else values
        return graph.apply("Relu", values)

    def _entities(self, entities: EntitySet, values: str) -> str:
        graph, apply, name = self.graph, self.graph.apply, f"trunk.{entities.name}"
        (rows, numbers), size = entities.shape, entities.feature_size
        squares = graph.total(apply("Mul", values, values), axis=2)
        padding = graph.cast(apply("Less", squares, floats(PADDING_BELOW)), np.float32)
        present = apply("Sub", floats(1), padding)  # [B, rows, 1]
        embedded = apply("Relu", self._dense(f"{name}.embedding", graph.reshape(values, numbers)))
        query, key, value = (
            graph.reshape(self._dense(f"{name}.{part}", embedded), rows, size)
            for part in ("query", "key", "value")
        )
        scores = apply("MatMul", query, apply("Transpose", key, perm=[0, 2, 1]))
        scores = apply("Mul", scores, floats(size**-0.5))
        scores = self.masked(scores, graph.reshape(present, 1, rows))
        heard = apply("Relu", apply("MatMul", apply("Softmax", scores, axis=2), value))
        mixed = apply("Mul", apply("Add", graph.reshape(embedded, rows, size), heard), present)
        count = graph.clip(graph.total(present, axis=1), np.float32(1), np.float32(rows))
        return graph.reshape(apply("Div", graph.total(mixed, axis=1), count), size)

    def _dense(self, name: str, values: str) -> str:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return self.graph.apply("Gemm", values, weight, bias)

    def _hidden(self, values: str) -> str:
        apply, architecture = self.graph.apply, self.architecture
        goals = [self.graph.columns(values, columns) for columns in architecture.goal_columns]
        for index in range(len(architecture.hidden)):
            inputs, values = values, self._dense(f"trunk.{index}", values)
            if goals and index == len(architecture.hidden) - 1:
                shift = self._by_goal(f"trunk.{index}", self.graph.join(goals), inputs)
                values = apply("Add", values, shift)
            if architecture.layer_norm:
                gain, shift = (self.weights[f"trunk.{index}.{part}"] for part in ("gain", "shift"))
                values = apply("Add", apply("Mul", self._standardize_rows(values), gain), shift)
            if architecture.activation == "swish":
                values = apply("Mul", values, apply("Sigmoid", values))
            else:
                values = apply(architecture.activation.title(), values)
        return values

    def _by_goal(self, name: str, goal: str, inputs: str) -> str:
        graph, weight = self.graph, self.weights[f"{name}.by_goal"]
        width = len(self.weights[f"{name}.weight"])
        rows, columns = (
            graph.reshape(goal, len(weight) // width, 1),
            graph.reshape(inputs, 1, width),
        )
        products = graph.reshape(graph.apply("Mul", rows, columns), len(weight))
        return graph.apply("MatMul", products, weight)

    def _standardize_rows(self, values: str) -> str:
        apply = self.graph.apply
        centered = apply("Sub", values, apply("ReduceMean", values, axes=[1]))
        variance = apply("ReduceMean", apply("Mul", centered, centered), axes=[1])
        deviation = apply("Sqrt", apply("Add", variance, floats(LAYER_NORM_EPSILON)))
        return apply("Div", centered, deviation)


def _kernel(weight: np.ndarray, layer: Convolution) -> np.ndarray:
    """From the order of `convolve` to [filters, channels, rows, columns]."""
    span = layer.kernel // layer.stride
    blocks = weight.reshape(span, span, layer.stride, layer.stride, -1, layer.filters)
    return blocks.transpose(5, 4, 0, 2, 1, 3).reshape(layer.filters, -1, layer.kernel, layer.kernel)
