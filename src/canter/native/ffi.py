"""The kernels as operations of JAX, through XLA's foreign function interface. CPU only."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from canter.native import library
from canter.native.library import Kernel

Array = Any

_TARGET = "canter_kernel"
_KEPT_FOR_EACH_UNIT = 4  # As in c/recurrent.h.
_BACKWARD = {Kernel.DENSE: Kernel.DENSE_BACKWARD, Kernel.CONVOLUTION: Kernel.CONVOLUTION_BACKWARD}


@functools.cache
def register() -> bool:
    """Give XLA the kernels. If it refuses them, warn once and return False."""
    # A refusal before the backend has started would stop the backend from starting at all.
    jax.devices("cpu")
    try:
        handler = jax.ffi.pycapsule(library.load().canter_handle)
        jax.ffi.register_ffi_target(_TARGET, handler, platform="cpu")
    except RuntimeError as error:
        library.warn_of_no_kernels(f"JAX {jax.__version__} refuses them ({error})")
        return False
    return True


def _call(
    instruction_set: str,
    kernel: Kernel,
    sizes: Sequence[int],
    inputs: Sequence[Array],
    outputs: Sequence[Any],
    in_place: Mapping[int, int] | None = None,
) -> Sequence[Array]:
    """`outputs` are shapes, for float32. `in_place` maps inputs to the outputs that reuse them."""
    register()
    types = [
        jax.ShapeDtypeStruct(output, np.float32) if isinstance(output, tuple) else output
        for output in outputs
    ]
    function = jax.ffi.ffi_call(
        _TARGET, types, vmap_method="sequential", input_output_aliases=dict(in_place or {})
    )
    call = library.describe_call(instruction_set, kernel, sizes)
    return function(*inputs, call=np.array(call, np.int64))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def layer(
    instruction_set: str,
    kernel: Kernel,
    sizes: Any,
    values: Array,
    statistics: tuple[Array, ...],
    weight: Array,
    bias: Array,
) -> Array:
    """A dense or convolutional layer. Raw pixels and their statistics have no gradient."""
    inputs = values, *statistics, weight, bias
    return _call(instruction_set, kernel, sizes, inputs, [sizes.output_shape])[0]


def _forward(instruction_set: str, kernel: Kernel, sizes: Any, *arguments: Any) -> Any:
    values, statistics, weight, bias = arguments
    if values.perturbed and getattr(sizes, "source", library.Source.FEATURES):
        raise NotImplementedError("The kernels give no gradient for an image's pixels.")
    plain = values.value, tuple(part.value for part in statistics), weight.value
    outputs = layer(instruction_set, kernel, sizes, *plain, bias.value)
    # Only the gradients that are wanted get computed. None stands for the others.
    wanted = [part.value if part.perturbed else None for part in (values, weight, bias)]
    return outputs, (*plain, outputs, wanted)


def _backward(instruction_set: str, kernel: Kernel, sizes: Any, kept: Any, cotangent: Any) -> Any:
    values, statistics, weight, outputs, wanted = kept
    if isinstance(cotangent, jax.custom_derivatives.SymbolicZero):
        return None, None, None, None
    shapes = [(0,) if part is None else part.shape for part in wanted]
    inputs = values, *statistics, weight, outputs, cotangent
    found = _call(instruction_set, _BACKWARD[kernel], sizes, inputs, shapes)
    of_values, of_weight, of_bias = (part if part.size else None for part in found)
    return of_values, None, of_weight, of_bias


layer.defvjp(_forward, _backward, symbolic_zeros=True)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def recurrent(
    instruction_set: str, sizes: Any, inputs: Array, weight: Array, stored: Array, restarts: Array
) -> Array:
    """A cell's state after each step of some sequences."""
    arrays, shapes = (inputs, weight, stored, restarts), [stored.shape, (0,), (0,)]
    return _call(instruction_set, Kernel.RECURRENT, sizes, arrays, shapes)[0]


def _recurrent_forward(instruction_set: str, sizes: Any, *arrays: Array) -> Any:
    _, weight, stored, restarts = arrays
    shapes = [stored.shape, stored.shape, (len(stored), _KEPT_FOR_EACH_UNIT * sizes.units)]
    after, before, kept = _call(instruction_set, Kernel.RECURRENT, sizes, arrays, shapes)
    return after, (weight, restarts, before, kept)


def _recurrent_backward(instruction_set: str, sizes: Any, kept: Any, cotangent: Array) -> Any:
    weight, arrays = kept[0], (*kept, cotangent)
    shapes = [(len(cotangent), weight.shape[1]), weight.shape, cotangent.shape]
    return *_call(instruction_set, Kernel.RECURRENT_BACKWARD, sizes, arrays, shapes), None


recurrent.defvjp(_recurrent_forward, _recurrent_backward)


def split(
    instruction_set: str, vector: Array, shapes: Sequence[tuple[int, ...]]
) -> Sequence[Array]:
    """Cut a vector into arrays. XLA would compile and run a loop of its own for each of them."""
    sizes = [math.prod(shape) for shape in shapes]
    inputs = [vector.reshape(sum(sizes))]
    return _call(instruction_set, Kernel.SPLIT, [len(sizes), *sizes], inputs, shapes)


def clipping_factor(instruction_set: str, limit: Array, pieces: Sequence[Array]) -> Array:
    """limit / max(norm, limit), for the joint norm of the pieces."""
    inputs = jnp.float32(limit), *pieces
    return _call(instruction_set, Kernel.CLIPPING_FACTOR, _sizes_of(pieces), inputs, [()])[0]


def adam(
    instruction_set: str,
    state: tuple[Array, Array | None, Array, Array],
    constants: tuple[float, float, float],
    learning_rate: Array,
    factor: Array,
    pieces: Sequence[Array],
) -> tuple[Array, Array | None, Array, Array]:
    """One step along `factor` × the joined `pieces`, with `constants` β₁, β₂ and ε.

    `state` is the parameters, the first moment (None for RMSProp), the second, and the count.
    """
    total = sum(piece.size for piece in pieces)
    arrays = [
        np.zeros(0, np.float32) if part is None else part.reshape(total) for part in state[:3]
    ]
    arrays.append(state[3])
    scalars = np.array(constants, np.float32), jnp.float32(learning_rate), jnp.float32(factor)
    parameters, first, second, count = _call(
        instruction_set,
        Kernel.ADAM,
        _sizes_of(pieces),
        (*arrays, *scalars, *pieces),
        [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in arrays],
        {index: index for index, array in enumerate(arrays) if array.size},
    )
    return parameters, None if state[1] is None else first, second, count


def _sizes_of(pieces: Sequence[Array]) -> list[int]:
    return [len(pieces), *(piece.size for piece in pieces)]
