"""The convolutional encoder that reads an image."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from operator import getitem
from typing import NamedTuple

import numpy as np

from canter.errors import CanterError
from canter.native.matmul import PLAIN, MatmulBackend
from canter.policy.arrays import Array, Parameters, join, namespace
from canter.policy.blocks.base import Encoder, Initializer
from canter.policy.blocks.dense import dense, init_dense
from canter.policy.blocks.stacks import ACTIVATIONS, relu, standardize_rows
from canter.policy.departures import NO_DEPARTURES, Departures
from canter.policy.images import Image
from canter.policy.observations import Inputs


class Convolution(NamedTuple):
    filters: int
    kernel: int  # A multiple of the stride.
    stride: int

    def output_side(self, side: int) -> int:
        """The input is padded to a whole number of strides, so that every pixel is seen."""
        return math.ceil(side / self.stride) - self.kernel // self.stride + 1


# Each with the smallest side that it can read. small is MinAtar's, and the others are ML-Agents'.
NAMED_ENCODERS = {
    "simple": (20, (Convolution(16, 8, 4), Convolution(32, 4, 2))),
    "nature_cnn": (36, (Convolution(32, 8, 4), Convolution(64, 4, 2), Convolution(64, 3, 1))),
    "small": (3, (Convolution(16, 3, 1),)),
    "match3": (5, (Convolution(35, 3, 1), Convolution(144, 3, 1))),
}


@dataclass(frozen=True)
class ImageEncoder(Encoder):
    name: str
    image: Image
    number: int  # Its index among the observation's images.
    is_limited: bool  # Whether standardised pixels are kept within NORMALIZED_LIMITS.
    encoder: str = "auto"
    hidden_width: int = 0  # A named encoder gives as many features as the hidden layers have.
    arithmetic: MatmulBackend = PLAIN
    departures: Departures = NO_DEPARTURES

    @property
    def activation(self) -> str:
        return self.departures.image_activation

    @cached_property
    def convolutions(self) -> tuple[Convolution, ...]:
        if self.departures.convolutions is not None:
            return tuple(map(Convolution._make, self.departures.convolutions))
        side = min(self.image.sides)
        if self.encoder != "auto":
            smallest, layers = NAMED_ENCODERS[self.encoder]
            if side < smallest:
                raise CanterError(
                    f"The {self.encoder} encoder needs images of at least {smallest} pixels a "
                    f"side, but an image has {side}. Choose another: match3 reads the smallest."
                )
            return layers
        if side < 16:
            return (Convolution(32, 3, 1),) * (1 if side < 7 else 2)
        if side < 36:
            return Convolution(16, 4, 2), Convolution(32, 4, 2)
        # The Nature network (Mnih et al. 2015), with one more halving for each doubling in size.
        halvings = 1 + max(0, math.floor(math.log2(side / 64)))
        return Convolution(32, 8, 4), *[Convolution(64, 4, 2)] * halvings, Convolution(64, 3, 1)

    @property
    def size(self) -> int:  # type: ignore[override]
        if self.departures.image_features:
            return self.departures.image_features
        side = min(self.image.sides)
        if self.encoder != "auto" and self.hidden_width:
            return self.hidden_width
        return 128 if side < 16 else 256 if side < 36 else 512

    @property
    def standardizes_features(self) -> bool:
        """Whether features are layer-normalised. ML-Agents' configs take many unclipped steps on
        similar images. Those move all features together, which would end exploration early."""
        is_named = self.encoder != "auto" and self.departures.convolutions is None
        return is_named and self.size > 2  # Two would keep only their order.

    def layer_shapes(self) -> list[tuple[int, int, int]]:
        """The height, width and channels that enter each convolution, and then the dense layer."""
        height, width = self.image.sides
        shapes = [(height, width, self.image.channels)]
        for layer in self.convolutions:
            height, width = layer.output_side(height), layer.output_side(width)
            shapes.append((height, width, layer.filters))
        return shapes

    @property
    def weight_count(self) -> int:
        return math.prod(self.layer_shapes()[-1]) * self.size  # The convolutions have few.

    @property
    def multiplications(self) -> int:
        shapes = pairwise(self.layer_shapes())
        return self.weight_count + sum(
            layer.kernel**2 * before[2] * math.prod(after)
            for layer, (before, after) in zip(self.convolutions, shapes, strict=True)
        )

    def init(self, rng: np.random.Generator, initializer: Initializer) -> Parameters:
        name, shapes = self.name, self.layer_shapes()
        parameters: Parameters = {}
        for index, layer in enumerate(self.convolutions):
            inputs = layer.kernel**2 * shapes[index][2]
            parameters |= init_dense(rng, f"{name}.{index}", inputs, layer.filters, initializer)
        inputs = math.prod(shapes[-1])
        return parameters | init_dense(rng, f"{name}.dense", inputs, self.size, initializer)

    def encode(self, parameters: Parameters, inputs: Inputs) -> Array:
        name, arithmetic, pixels = self.name, self.arithmetic, inputs.images[self.number]
        values = pixels.values if self.convolutions else pixels.standardized(self.is_limited)
        for index, layer in enumerate(self.convolutions):
            weight, bias = (parameters[f"{name}.{index}.{part}"] for part in ("weight", "bias"))
            if arithmetic.is_native(values, weight) and self.activation == "relu":
                statistics = None if index else (pixels.mean, pixels.scale)
                values = arithmetic.convolve(
                    values, weight, bias, layer.kernel, layer.stride, statistics, self.is_limited
                )
            else:
                values = values if index else pixels.standardized(limited=self.is_limited)
                values = ACTIVATIONS[self.activation](
                    convolve(values, weight, layer, arithmetic) + bias
                )
        flat = values.reshape(len(values), -1)
        if self.standardizes_features:
            return relu(standardize_rows(dense(parameters, f"{name}.dense", flat, arithmetic)))
        return dense(parameters, f"{name}.dense", flat, arithmetic, self.activation)


def convolve(
    values: Array, weight: Array, layer: Convolution, arithmetic: MatmulBackend = PLAIN
) -> Array:
    """A convolution as one matrix product, from [B, height, width, channels] to the same form.

    On a CPU, `lax.conv` inside a compiled loop is some twenty times slower, and this runs on NumPy
    too. A window is a square of blocks, and a block is a square of one stride. The rows of `weight`
    are ordered by (block row, block column, row in block, column in block, channel).
    """
    blocks, span = _in_blocks(values, layer.stride), layer.kernel // layer.stride
    count, down, across, depth = blocks.shape
    shape = (count, down - span + 1, across - span + 1, layer.filters)
    shifts = [
        np.s_[:, row : row + shape[1], column : column + shape[2]]
        for row in range(span)
        for column in range(span)
    ]
    # Memory is what costs, so shift whichever is smaller: the product's inputs, or its outputs.
    if depth * shape[1] * shape[2] <= layer.filters * down * across:
        windows = join([blocks[shift] for shift in shifts])
        return arithmetic.dot(windows.reshape(-1, len(weight)), weight).reshape(shape)
    side_by_side = weight.reshape(len(shifts), depth, -1).transpose(1, 0, 2).reshape(depth, -1)
    shares = arithmetic.dot(blocks.reshape(-1, depth), side_by_side)
    shares = shares.reshape(count, down, across, -1)
    first, *others = map(getitem, namespace(shares).split(shares, len(shifts), axis=3), shifts)
    return sum(others, first)


def _in_blocks(values: Array, side: int) -> Array:
    count, height, width, channels = values.shape
    if height % side or width % side:
        margins = ((0, 0), (0, -height % side), (0, -width % side), (0, 0))
        values = namespace(values).pad(values, margins)
    down, across = math.ceil(height / side), math.ceil(width / side)
    blocks = values.reshape(count, down, side, across, side * channels).transpose(0, 1, 3, 2, 4)
    return blocks.reshape(count, down, across, side * side * channels)
