"""How a network's layers are computed: by which kernels, if any, and in which precision."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from canter.native import library
from canter.native.library import Array, ConvolutionSizes, Kernel, Output, RecurrentSizes, Source

# Smaller layers gain nothing from bfloat16. They are mostly the first and the last, whose inputs
# and outputs need their precision.
_FEWEST_BFLOAT16_INPUTS, _FEWEST_BFLOAT16_OUTPUTS = 32, 16
WITH_BFLOAT16 = ("avx512_bf16", "amx")


@dataclass(frozen=True)
class MatmulBackend:
    instruction_set: str | None = None  # None leaves the work to NumPy or XLA.
    bfloat16: bool = False  # For products under JAX. NumPy arrays are always multiplied in float32.

    def is_native(self, values: Array, weight: Array) -> bool:
        """Whether a kernel can compute the layer with this input and weight."""
        if not (self.instruction_set and values.size and weight.size):
            return False
        return self.instruction_set in WITH_BFLOAT16 or not self.uses_bfloat16(values, weight)

    def dot(self, values: Array, weight: Array) -> Array:
        """The matrix product, without a kernel."""
        if self.bfloat16 and self.uses_bfloat16(values, weight):
            left, right = values.astype("bfloat16"), weight.astype("bfloat16")
            return left.dot(right, preferred_element_type=np.float32)
        return values.dot(weight)  # For one observation NumPy's `dot` takes half the time of `@`.

    def convolve(
        self,
        values: Array,
        weight: Array,
        bias: Array,
        kernel_size: int,
        stride: int,
        statistics: tuple[Array, Array] | None = None,
        clips: bool = False,
    ) -> Array:
        """A convolution and its ReLU, by a kernel. With `statistics`, a mean and a scale of
        [B, channels], `values` are raw pixels, which are standardised first. `clips`
        then limits them to ten deviations."""
        (images, height, width, channels), (filters,) = values.shape, bias.shape
        if kernel_size % stride:
            raise ValueError(f"No kernel convolves {kernel_size} pixels a side by {stride}.")
        source = Source.FEATURES
        if statistics:
            source = Source.BYTE_PIXELS if values.dtype.char in "B?" else Source.FLOAT_PIXELS
        shape = images, height, width, channels, filters, kernel_size, stride
        sizes = ConvolutionSizes(*shape, source, clips, self.uses_bfloat16(values, weight))
        mean, scale = [checked(part, images, channels) for part in statistics or (None, None)]
        arrays = (
            values if source == Source.BYTE_PIXELS else checked(values, *values.shape),
            mean,
            scale,
            checked(weight, kernel_size**2 * channels, filters),
            checked(bias, filters),
        )
        assert self.instruction_set
        if not are_numpy(values, weight):
            from canter.native import ffi

            return ffi.convolution(self.instruction_set, sizes, *arrays)
        buffers = *arrays, Output(sizes.output_shape)
        return library.run(self.instruction_set, Kernel.CONVOLUTION, sizes, buffers)[-1]

    def run_cell(
        self, cell: str, inputs: Array, weight: Array, stored: Array, restarts: Array
    ) -> Array:
        """`run_cell` of policy/blocks/cells.py, by a kernel, and always in float32."""
        assert self.instruction_set
        (units, width), rows = weight.shape, restarts.size
        gates, size = {"gru": (3, units), "lstm": (4, 2 * units)}[cell]
        steps, sequences = restarts.shape
        sizes = RecurrentSizes(steps, sequences, units, library.CELLS.index(cell))
        arrays = (
            checked(inputs, rows, width),
            checked(weight, units, gates * units),
            checked(stored, rows, size),
            restarts.astype(bool),
        )
        if not are_numpy(*arrays):
            from canter.native import ffi

            return ffi.recurrent(self.instruction_set, sizes, *arrays)
        buffers = *arrays, Output((rows, size)), None, None
        return library.run(self.instruction_set, Kernel.RECURRENT, sizes, buffers)[-3]

    def uses_bfloat16(self, values: Array, weight: Array) -> bool:
        inputs, outputs = weight.shape
        is_large = inputs >= _FEWEST_BFLOAT16_INPUTS and outputs >= _FEWEST_BFLOAT16_OUTPUTS
        return self.bfloat16 and is_large and not isinstance(values, np.ndarray)


PLAIN = MatmulBackend()


def checked(array: Array | None, *shape: int) -> Any:
    """In float32, and reshaped, which proves that it has the size that a kernel will read."""
    if array is None or (array.shape == shape and array.dtype == np.float32):
        return array
    return array.reshape(shape).astype(np.float32)


def are_numpy(*arrays: Array) -> bool:
    return all(isinstance(array, np.ndarray) for array in arrays)
