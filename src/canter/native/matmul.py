"""How a network's layers are computed: by which kernels, if any, and in which precision."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from canter.native import library
from canter.native.library import (
    ConvolutionSizes,
    DenseSizes,
    Kernel,
    RecurrentSizes,
    Source,
    as_floats,
)

Array = Any  # A NumPy array, a JAX array or a JAX tracer.

# Smaller layers gain nothing from bfloat16. They are mostly the first and the last, whose inputs
# and outputs need their precision.
_FEWEST_BFLOAT16_INPUTS, _FEWEST_BFLOAT16_OUTPUTS = 32, 16
_LARGEST_KERNEL_SIZE = 16
WITH_BFLOAT16 = ("avx512_bf16", "amx")


@dataclass(frozen=True)
class MatmulBackend:
    instruction_set: str | None = None  # None leaves the work to NumPy or XLA.
    bfloat16: bool = False  # For products under JAX. NumPy arrays are always multiplied in float32.

    def is_native(self, values: Array, weight: Array) -> bool:
        """Whether a kernel can compute the layer with this input and weight."""
        if not (self.instruction_set and values.size and weight.size):
            return False
        return self.instruction_set in WITH_BFLOAT16 or not self._uses_bfloat16(values, weight)

    def dot(self, values: Array, weight: Array) -> Array:
        """The matrix product, without a kernel."""
        if self.bfloat16 and self._uses_bfloat16(values, weight):
            left, right = values.astype("bfloat16"), weight.astype("bfloat16")
            return left.dot(right, preferred_element_type=np.float32)
        return values.dot(weight)  # For one observation NumPy's `dot` takes half the time of `@`.

    def dense(self, values: Array, weight: Array, bias: Array, activation: str | None) -> Array:
        """activation(values · weight + bias), by a kernel."""
        (rows, inputs), (outputs,) = values.shape, bias.shape
        code, bfloat16 = library.ACTIVATIONS.index(activation), self._uses_bfloat16(values, weight)
        sizes = DenseSizes(rows, inputs, outputs, code, bfloat16)
        return self._run(Kernel.DENSE, sizes, values, (), weight.reshape(inputs, outputs), bias)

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
        if kernel_size > _LARGEST_KERNEL_SIZE or kernel_size % stride:
            raise ValueError(f"No kernel convolves {kernel_size} pixels a side by {stride}.")
        source = Source.FEATURES
        if statistics:
            source = Source.BYTE_PIXELS if values.dtype.char in "B?" else Source.FLOAT_PIXELS
        shape = images, height, width, channels, filters, kernel_size, stride
        sizes = ConvolutionSizes(*shape, source, clips, self._uses_bfloat16(values, weight))
        parts = [part.reshape(images, channels) for part in statistics or ()] or [_NOTHING] * 2
        weight = weight.reshape(kernel_size**2 * channels, filters)
        return self._run(Kernel.CONVOLUTION, sizes, values, tuple(parts), weight, bias)

    def run_cell(
        self, cell: str, inputs: Array, weight: Array, stored: Array, restarts: Array
    ) -> Array:
        """`run_cell` of policy/blocks/cells.py, by a kernel, and always in float32."""
        assert self.instruction_set
        (units, width), rows = weight.shape, restarts.size
        gates, size = {"gru": (3, units), "lstm": (4, 2 * units)}[cell]
        steps, sequences = restarts.shape
        sizes = RecurrentSizes(steps, sequences, units, library.CELLS.index(cell))
        # Reshaping proves that each array has the size that the kernel will read.
        inputs, weight = inputs.reshape(rows, width), weight.reshape(units, gates * units)
        arrays = inputs, weight, stored.reshape(rows, size)
        if not all(isinstance(array, np.ndarray) for array in arrays):
            from canter.native import ffi

            return ffi.recurrent(self.instruction_set, sizes, *arrays, restarts.astype(bool))
        after, flags = np.empty((rows, size), np.float32), np.ascontiguousarray(restarts, bool)
        buffers = *map(as_floats, arrays), flags, after, None, None
        library.run(self.instruction_set, Kernel.RECURRENT, sizes, *buffers)
        return after

    def _uses_bfloat16(self, values: Array, weight: Array) -> bool:
        inputs, outputs = weight.shape
        is_large = inputs >= _FEWEST_BFLOAT16_INPUTS and outputs >= _FEWEST_BFLOAT16_OUTPUTS
        return self.bfloat16 and is_large and not isinstance(values, np.ndarray)

    def _run(
        self,
        kernel: Kernel,
        sizes: DenseSizes | ConvolutionSizes,
        values: Array,
        statistics: tuple[Array, ...],
        weight: Array,
        bias: Array,
    ) -> Array:
        # The callers have reshaped each array to the size that the kernel will read.
        assert self.instruction_set
        if getattr(sizes, "source", None) != Source.BYTE_PIXELS:
            values = values.astype(np.float32, copy=False)
        if not (isinstance(values, np.ndarray) and isinstance(weight, np.ndarray)):
            from canter.native import ffi

            return ffi.layer(self.instruction_set, kernel, sizes, values, statistics, weight, bias)
        outputs = np.empty(sizes.output_shape, np.float32)
        inputs = np.ascontiguousarray(values), *map(as_floats, (*statistics, weight, bias))
        library.run(self.instruction_set, kernel, sizes, *inputs, outputs)
        return outputs


_NOTHING = np.zeros(0, np.float32)
PLAIN = MatmulBackend()
