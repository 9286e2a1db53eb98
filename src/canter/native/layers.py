"""Dense layers as the kernels take them, on NumPy arrays or JAX's."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

from canter.native import library, stacks
from canter.native.library import Array, Kernel
from canter.native.matmul import PLAIN, MatmulBackend, are_numpy, checked
from canter.native.stacks import LayerSizes, Weights


class StackLayer(NamedTuple):
    """activation(normalise(values · weight + bias) × gain + shift)"""

    weight: Array
    bias: Array  # None for no bias.
    arithmetic: MatmulBackend = PLAIN
    activation: str | None = None
    normalization: Literal["layer", "batch"] | None = None
    gain: Array = None
    shift: Array = None


def described(values: Array, layers: Sequence[StackLayer]) -> tuple[Any, list[Weights]]:
    """The LayerSizes and the Weights of layers that these values pass through in turn."""
    sizes, weights, inputs = [], [], values.shape[1]
    for layer in layers:
        outputs = layer.weight.shape[1]
        kinds = (
            library.ACTIVATIONS.index(layer.activation),
            stacks.NORMALIZATIONS.index(layer.normalization),
            layer.arithmetic.uses_bfloat16(values, layer.weight),
        )
        vectors = (checked(part, outputs) for part in (layer.bias, layer.gain, layer.shift))
        sizes.append(LayerSizes(inputs, outputs, *kinds))
        weights.append(Weights(checked(layer.weight, inputs, outputs), *vectors))
        inputs = outputs
    return tuple(sizes), weights


def compute_stacks(
    instruction_set: str, given: Sequence[tuple[Array, Sequence[StackLayer]]]
) -> list[tuple[Array, list[Array]]]:
    """For each values [B, inputs] and their layers, what `stacks.Buffers.results` gives."""
    sizes, weights = zip(*(described(*stack) for stack in given), strict=True)
    inputs = [checked(values, *values.shape) for values, _ in given]
    if not are_numpy(*inputs, *(layer.weight for own in weights for layer in own)):
        from canter.native import ffi

        return ffi.stacks(instruction_set, sizes, list(zip(inputs, weights, strict=True)))
    wanted = list(map(stacks.for_forward, sizes, inputs, weights))
    done = stacks.run_stacks(partial(library.run, instruction_set), Kernel.STACKS, wanted)
    return [own.results() for own in done]
