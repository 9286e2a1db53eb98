"""Walks a policy's blocks, and writes each into a graph."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from canter.errors import CanterError
from canter.exporting import barracuda
from canter.exporting.cells import write_cell
from canter.exporting.graph import Graph, floats
from canter.exporting.sets import SetWriter
from canter.policy.architecture import Architecture
from canter.policy.arrays import Parameters
from canter.policy.blocks.base import Block, Network
from canter.policy.blocks.dense import (
    Activation,
    Dense,
    GoalDense,
    LayerNorm,
    Vector,
)
from canter.policy.blocks.entities import PADDING_BELOW, EntityEncoder
from canter.policy.blocks.images import Convolution, ImageEncoder
from canter.policy.blocks.recurrent import Recurrent
from canter.policy.blocks.sets import SetEncoder
from canter.policy.blocks.stacks import NORMALIZATION_EPSILON
from canter.policy.masks import MASKED_LOGIT
from canter.policy.observations import MEAN, NORMALIZED_LIMITS, SCALE


def masked(graph: Graph, logits: str, allowed: str) -> str:
    """Replace the logits with MASKED_LOGIT wherever `allowed`, a tensor of 1 and 0, is 0."""
    apply = graph.apply
    penalty = apply("Mul", apply("Sub", floats(1), allowed), floats(float(MASKED_LOGIT)))
    return apply("Add", apply("Mul", logits, allowed), penalty)


class NetworkWriter:
    """Keeps to operators that opset 9 has and that Unity's own models use, as far as it can."""

    def __init__(
        self,
        graph: Graph,
        architecture: Architecture,
        weights: Parameters,
        leaves: Sequence[str],
        state: str,
    ) -> None:
        """`leaves` are the observation's, and `state` is the recurrent state if there is one."""
        self.graph, self.architecture, self.weights = graph, architecture, weights
        self.reader, self._leaves, self._state = architecture.observations, leaves, state
        self.cells: list[str] = []  # The parts of the cell's next state, once a memory is written.
        self.sets = SetWriter(graph, self.reader, weights, leaves)

    def encode(self, network: Network) -> str:
        parts = [part for encoder in network.encoders for part in _writer(encoder)(self, encoder)]
        self._encoded = self.graph.join(parts)
        return self._encoded

    def through_layers(self, network: Network, values: str) -> str:
        for layer in network.layers:
            values = _writer(layer)(self, layer, values)
        return values

    def features(self, network: Network) -> str:
        return self.through_layers(network, self.encode(network))

    def _vector(self, block: Vector) -> list[str]:
        graph, reader, leaves, parts = self.graph, self.reader, self._leaves, []
        if reader.number_count:
            flat = [graph.reshape(leaves[index], size) for index, size in reader.number_parts]
            for place in reader.camera_bytes:
                flat[place] = graph.apply("Div", flat[place], floats(255))
            numbers = graph.join(flat)
            if reader.normalize:
                numbers = self._standardize(numbers, self.weights[MEAN], self.weights[SCALE])
                numbers = graph.clip(numbers, *reader.number_limits)
            parts.append(numbers)
        for index, columns, values in reader.one_hot_tables:
            choices = graph.reshape(leaves[index], reader.leaves[index].size)
            spread = graph.apply("Gather", choices, columns.astype(np.int64), axis=1)
            is_equal = graph.apply("Equal", spread, values.astype(np.float32))
            parts.append(graph.cast(is_equal, np.float32))
        return parts

    def _standardize(self, values: str, mean: np.ndarray, scale: np.ndarray) -> str:
        return self.graph.apply("Mul", self.graph.apply("Sub", values, mean), scale)

    def _image(self, block: ImageEncoder) -> list[str]:
        """Write an image encoder. ONNX has channels first, so the weights are transposed."""
        graph, name, image, shapes = self.graph, block.name, block.image, block.layer_shapes()
        values = self._leaves[image.index]
        if image.colors > 1:
            planes = image.channels // image.colors
            values = graph.reshape(values, planes, *image.sides, image.colors)
            values = graph.apply("Transpose", values, perm=[0, 1, 4, 2, 3])
        if image.colors > 1 or image.shape != (image.channels, *image.sides):
            values = graph.reshape(values, image.channels, *image.sides)
        mean, scale = self.reader.image_statistics(self.weights, image)
        values = self._standardize(values, mean[None, :, None, None], scale[None, :, None, None])
        values = graph.clip(values, *NORMALIZED_LIMITS) if block.is_limited else values
        for index, layer in enumerate(block.convolutions):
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
            values = self.activate(block.activation, values)
        weight = self.weights[f"{name}.dense.weight"].reshape(*shapes[-1], -1).transpose(2, 0, 1, 3)
        values = graph.apply(
            "Gemm",
            graph.reshape(values, math.prod(shapes[-1])),
            weight.reshape(-1, block.size),
            self.weights[f"{name}.dense.bias"],
        )
        values = self._standardize_rows(values) if block.standardizes_features else values
        return [self.activate(block.activation, values)]

    def _sets(self, block: SetEncoder) -> list[str]:
        return self.sets.encode(block, self._vector(Vector(block.vector_size)))

    def _entities(self, block: EntityEncoder) -> list[str]:
        graph, apply, name = self.graph, self.graph.apply, block.name
        (rows, numbers), size = block.shape, block.size
        values = self._leaves[self.reader.entity_sets[block.number]]
        squares = graph.total(apply("Mul", values, values), axis=2)
        padding = graph.cast(apply("Less", squares, floats(PADDING_BELOW)), np.float32)
        present = apply("Sub", floats(1), padding)  # [B, rows, 1]
        embedded = apply("Relu", self.product(f"{name}.embedding", graph.reshape(values, numbers)))
        query, key, value = (
            graph.reshape(self.product(f"{name}.{part}", embedded), rows, size)
            for part in ("query", "key", "value")
        )
        scores = self._products(query, apply("Transpose", key, perm=[0, 2, 1]), rows, size, rows)
        scores = apply("Mul", scores, floats(size**-0.5))
        scores = masked(graph, scores, graph.reshape(present, 1, rows))
        shares = apply("Softmax", scores, axis=2)
        attended = apply("Relu", self._products(shares, value, rows, rows, size))
        mixed = apply("Mul", apply("Add", graph.reshape(embedded, rows, size), attended), present)
        count = graph.clip(graph.total(present, axis=1), np.float32(1), np.float32(rows))
        return [graph.reshape(apply("Div", graph.total(mixed, axis=1), count), size)]

    def _products(self, left: str, right: str, rows: int, inner: int, columns: int) -> str:
        """[B, rows, inner] times [B, inner, columns]."""
        if barracuda.runs(self.architecture):
            return barracuda.products(self.graph, left, right, rows, inner, columns)
        return self.graph.apply("MatMul", left, right)

    def _recurrent(self, block: Recurrent) -> list[str]:
        graph, size = self.graph, block.cell_size
        parts = [part for encoder in block.encoders for part in _writer(encoder)(self, encoder)]
        start = self.architecture.recurrent_size if block.is_critic else 0
        state, action = graph.columns(self._state, slice(start, start + size)), []
        if block.action_size:
            action = [graph.columns(self._state, slice(size, size + block.action_size))]
        values, self.cells = graph.join([*parts, *action]), []
        for layer in block.layers[:-1]:
            values = self.activate(block.activation, self.product(layer.name, values))
        for level in range(block.depth):
            gates = self.product(block.gates(level).name, values)
            weight = self.weights[f"{block.cell_name(level)}.weight"]
            own = graph.columns(state, block.columns(level)) if block.depth > 1 else state
            self.cells = write_cell(graph, block.cell, gates, weight, own) + self.cells
            values = self.cells[0]
        return [*parts, values] if block.is_bypassed else [values]

    def product(self, name: str, values: str) -> str:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return self.graph.apply("Gemm", values, weight, bias)

    def _dense(self, block: Dense, values: str) -> str:
        return self.product(block.name, values)

    def _goal_dense(self, block: GoalDense, values: str) -> str:
        graph, weight = self.graph, self.weights[f"{block.name}.by_goal"]
        goal = graph.join([graph.columns(self._encoded, span) for span in block.goal_columns])
        plain = self.product(block.name, values)
        rows = graph.reshape(goal, len(weight) // block.input_size, 1)
        columns = graph.reshape(values, 1, block.input_size)
        products = graph.reshape(graph.apply("Mul", rows, columns), len(weight))
        return graph.apply("Add", plain, graph.apply("MatMul", products, weight))

    def _layer_norm(self, block: LayerNorm, values: str) -> str:
        apply = self.graph.apply
        gain, shift = (self.weights[f"{block.name}.{part}"] for part in ("gain", "shift"))
        return apply("Add", apply("Mul", self._standardize_rows(values), gain), shift)

    def _activation(self, block: Activation, values: str) -> str:
        return self.activate(block.function, values)

    def activate(self, function: str, values: str) -> str:
        apply = self.graph.apply
        if function == "swish":
            return apply("Mul", values, apply("Sigmoid", values))
        if function == "mish":
            return apply("Mul", values, apply("Tanh", apply("Softplus", values)))
        if function == "gelu":
            twice = apply("Add", apply("Erf", apply("Mul", values, floats(0.5**0.5))), floats(1))
            return apply("Mul", apply("Mul", values, twice), floats(0.5))
        return apply(function.title().replace("_", ""), values)

    def _standardize_rows(self, values: str) -> str:
        return self.graph.standardized(values, 1, NORMALIZATION_EPSILON)


# An encoder's writer returns its features in parts. A layer's takes and returns one tensor.
_WRITERS: dict[type[Block], Callable[..., Any]] = {
    Vector: NetworkWriter._vector,
    ImageEncoder: NetworkWriter._image,
    EntityEncoder: NetworkWriter._entities,
    SetEncoder: NetworkWriter._sets,
    Recurrent: NetworkWriter._recurrent,
    Dense: NetworkWriter._dense,
    GoalDense: NetworkWriter._goal_dense,
    LayerNorm: NetworkWriter._layer_norm,
    Activation: NetworkWriter._activation,
}


def _writer(block: Block) -> Callable[..., Any]:
    if type(block) not in _WRITERS:
        raise CanterError(
            f"This policy has a {type(block).__name__} block, which Canter cannot export. "
            "Train without it, or play the policy with canter.load."
        )
    return _WRITERS[type(block)]


def _kernel(weight: np.ndarray, layer: Convolution) -> np.ndarray:
    """Reorder weights from the layout of `convolve` to [filters, channels, rows, columns]."""
    span = layer.kernel // layer.stride
    blocks = weight.reshape(span, span, layer.stride, layer.stride, -1, layer.filters)
    return blocks.transpose(5, 4, 0, 2, 1, 3).reshape(layer.filters, -1, layer.kernel, layer.kernel)
