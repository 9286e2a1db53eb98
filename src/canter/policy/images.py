"""Which observations are images, and the convolutional encoder that reads them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from canter.errors import CanterError
from canter.policy.arrays import Array, Parameters, join, namespace
from canter.policy.layers import Initializer, dense, init_dense, relu

SMALLEST_SIDE = 5


class Convolution(NamedTuple):
    filters: int
    kernel: int  # A multiple of the stride.
    stride: int

    def output_side(self, side: int) -> int:
        """The input is padded to a whole number of strides, so that every pixel is seen."""
        return math.ceil(side / self.stride) - self.kernel // self.stride + 1


# ML-Agents' encoders, each with the smallest side that it can read.
NAMED_ENCODERS = {
    "simple": (20, (Convolution(16, 8, 4), Convolution(32, 4, 2))),
    "nature_cnn": (36, (Convolution(32, 8, 4), Convolution(64, 4, 2), Convolution(64, 3, 1))),
    "match3": (5, (Convolution(35, 3, 1), Convolution(144, 3, 1))),
}


def channels_come_last(shape: tuple[int, ...], layout: str) -> bool | None:
    """Whether an array of this shape ends in its channels. None if it is no image."""
    if layout == "flat" or len(shape) < 2:
        return None
    if len(shape) == 2:
        return False if min(shape) >= SMALLEST_SIDE else None
    left, middle, right = shape[-3:]
    fits_first, fits_last = (min(middle, side) >= SMALLEST_SIDE for side in (right, left))
    if not (fits_first and fits_last):
        return fits_last if fits_first or fits_last else None
    if layout != "auto":
        return layout == "channels_last"
    if (left == middle) != (middle == right):  # A square picture.
        return left == middle
    if 2 * min(left, right) <= min(middle, max(left, right)):  # Far fewer channels than pixels.
        return right < left
    raise CanterError(
        f"An observation of shape {shape} could have its channels first or last. Say which with "
        "--image-layout channels_first or channels_last, or use flat if it is no image."
    )


@dataclass(frozen=True)
class Image:
    """One image in the observation. Any axes before the picture's own count as more channels."""

    name: str
    index: int  # Among the observation's leaves.
    shape: tuple[int, ...]
    channels_last: bool
    encoder: str = "auto"
    hidden_width: int = 0  # A named encoder gives as many features as the hidden layers have.

    @property
    def sides(self) -> tuple[int, ...]:
        return self.shape[-3:-1] if self.channels_last else self.shape[-2:]

    @property
    def channels(self) -> int:
        return math.prod(self.shape) // math.prod(self.sides)

    @property
    def colors(self) -> int:
        """The channels that come after the pixels in memory."""
        return self.shape[-1] if self.channels_last else 1

    def arrange(self, values: Array) -> Array:
        """[B, *shape] to [B, height, width, channels], with the oldest frame's channels first."""
        planes = values.reshape(-1, self.channels // self.colors, *self.sides, self.colors)
        return planes.transpose(0, 2, 3, 1, 4).reshape(-1, *self.sides, self.channels)

    @cached_property
    def convolutions(self) -> tuple[Convolution, ...]:
        side = min(self.sides)
        if self.encoder != "auto":
            smallest, layers = NAMED_ENCODERS[self.encoder]
            if side < smallest:
                raise CanterError(
                    f"The {self.encoder} encoder needs images of at least {smallest} pixels a "
                    f"side, and one has {side}. Choose another: match3 reads the smallest."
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
    def feature_size(self) -> int:
        side = min(self.sides)
        if self.encoder != "auto" and self.hidden_width:
            return self.hidden_width
        return 128 if side < 16 else 256 if side < 36 else 512

    def layer_shapes(self) -> list[tuple[int, int, int]]:
        """The height, width and channels that enter each convolution, and then the dense layer."""
        height, width = self.sides
        shapes = [(height, width, self.channels)]
        for layer in self.convolutions:
            height, width = layer.output_side(height), layer.output_side(width)
            shapes.append((height, width, layer.filters))
        return shapes

    def init(self, rng: np.random.Generator, name: str, initializer: Initializer) -> Parameters:
        shapes = self.layer_shapes()
        parameters: Parameters = {}
        for index, layer in enumerate(self.convolutions):
            inputs = layer.kernel**2 * shapes[index][2]
            parameters |= init_dense(rng, f"{name}.{index}", inputs, layer.filters, initializer)
        inputs = math.prod(shapes[-1])
        return parameters | init_dense(rng, f"{name}.dense", inputs, self.feature_size, initializer)

    def encode(self, parameters: Parameters, name: str, values: Array) -> Array:
        """[B, height, width, channels] to [B, feature_size]."""
        for index, layer in enumerate(self.convolutions):
            windows = patches(values, layer)
            rows = dense(parameters, f"{name}.{index}", windows.reshape(-1, windows.shape[-1]))
            values = relu(rows).reshape(*windows.shape[:3], layer.filters)
        return relu(dense(parameters, f"{name}.dense", values.reshape(len(values), -1)))


def patches(values: Array, layer: Convolution) -> Array:
    """Each window of a convolution as one row, which makes the convolution a matrix product.

    On a CPU, `lax.conv` inside a compiled loop is some twenty times slower, and this runs on NumPy
    too. A row is ordered by (block row, block column, row in block, column in block, channel),
    where a block is a square of one stride.
    """
    stride, span = layer.stride, layer.kernel // layer.stride
    count, height, width, channels = values.shape
    if height % stride or width % stride:
        margins = ((0, 0), (0, -height % stride), (0, -width % stride), (0, 0))
        values = namespace(values).pad(values, margins)
    down, across = math.ceil(height / stride), math.ceil(width / stride)
    blocks = values.reshape(count, down, stride, across, stride * channels).transpose(0, 1, 3, 2, 4)
    blocks = blocks.reshape(count, down, across, stride * stride * channels)
    return join(
        [
            blocks[:, row : row + down - span + 1, column : column + across - span + 1]
            for row in range(span)
            for column in range(span)
        ]
    )
