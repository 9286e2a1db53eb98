"""The kernels as operations of JAX, through XLA's foreign function interface. CPU only."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values

from canter.native import library
from canter.native.library import Array, ConvolutionSizes, InPlace, Kernel, Output
from canter.native.stacks import Buffers, Weights, for_backward, for_forward, run_stacks

_TARGET = "canter_kernel"
_KEPT_FOR_EACH_UNIT = 4  # As in c/recurrent.h.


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


def run(
    instruction_set: str, kernel: Kernel, sizes: Sequence[int], buffers: Sequence[Any]
) -> list[Any]:
    """What `library.run` does for NumPy."""
    register()
    inputs: dict[int, Array] = {}
    outputs: dict[int, jax.ShapeDtypeStruct] = {}
    aliases = {}
    for place, buffer in enumerate(buffers):
        if isinstance(buffer, Output):
            outputs[place] = jax.ShapeDtypeStruct(buffer.shape, np.float32)
        elif isinstance(buffer, InPlace):
            aliases[len(inputs)], inputs[place] = len(outputs), buffer.array
            outputs[place] = jax.ShapeDtypeStruct(buffer.array.shape, buffer.array.dtype)
        elif buffer is not None:
            inputs[place] = buffer
    function = jax.ffi.ffi_call(
        _TARGET, list(outputs.values()), vmap_method="sequential", input_output_aliases=aliases
    )
    call = library.describe_call(instruction_set, kernel, sizes, len(buffers))
    found = function(*inputs.values(), call=np.array([*inputs, *outputs, *call], np.int64))
    filled = dict(zip(outputs, found, strict=True))
    return [filled.get(place, buffer) for place, buffer in enumerate(buffers)]


def _run_stacks(instruction_set: str, kernel: Kernel, stacks: Sequence[Buffers]) -> list[Buffers]:
    return run_stacks(functools.partial(run, instruction_set), kernel, stacks)


def _forward(instruction_set: str, sizes: Any, given: Any, keeps: bool) -> list[Buffers]:
    wanted = [
        for_forward(own, x, weights, keeps) for own, (x, weights) in zip(sizes, given, strict=True)
    ]
    return _run_stacks(instruction_set, Kernel.STACKS, wanted)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def stacks(instruction_set: str, sizes: Any, given: Any) -> list[tuple[Array, list[Array]]]:
    """Each stack's output and its batch's moments, from its LayerSizes, and its x and Weights."""
    return [done.results() for done in _forward(instruction_set, sizes, given, keeps=False)]


def _stacks_forward(instruction_set: str, sizes: Any, given: Any) -> Any:
    done = _forward(instruction_set, sizes, custom_vjp_primal_tree_values(given), keeps=True)
    # Only the gradients that are wanted get computed. JAX keeps an empty tuple as it is, and None.
    wanted = jax.tree.map(lambda primal: () if primal.perturbed else None, given)
    return [own.results() for own in done], ([own._replace(sizes=()) for own in done], wanted)


def _stacks_backward(instruction_set: str, sizes: Any, kept: Any, cotangents: Any) -> Any:
    asked = {}
    for index, (done, (x, layers), (dy, moments)) in enumerate(zip(*kept, cotangents, strict=True)):
        if not all(isinstance(own, SymbolicZero) for own in moments):
            raise NotImplementedError("The kernels give no gradient for a batch's moments.")
        learns = [() in weights for weights in layers]
        if not isinstance(dy, SymbolicZero) and (x == () or any(learns)):
            asked[index] = for_backward(done._replace(sizes=sizes[index]), dy, x == (), learns)
    gradients: list[Any] = [(None, [Weights(None)] * len(own)) for own in sizes]
    if asked:
        found = _run_stacks(instruction_set, Kernel.STACKS_BACKWARD, list(asked.values()))
        for index, own in zip(asked, found, strict=True):
            gradients[index] = own.dx, list(own.gradients)
    return (gradients,)


stacks.defvjp(_stacks_forward, _stacks_backward, symbolic_zeros=True)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def convolution(instruction_set: str, sizes: ConvolutionSizes, *arrays: Array) -> Array:
    """From the values, any mean and scale of raw pixels, the weight and the bias."""
    buffers = *arrays, Output(sizes.output_shape)
    return run(instruction_set, Kernel.CONVOLUTION, sizes, buffers)[-1]


def _convolution_forward(instruction_set: str, sizes: ConvolutionSizes, *arrays: Any) -> Any:
    if arrays[0].perturbed and sizes.source != library.Source.FEATURES:
        raise NotImplementedError("The kernels give no gradient for an image's pixels.")
    plain = custom_vjp_primal_tree_values(arrays)
    outputs = convolution(instruction_set, sizes, *plain)
    return outputs, (plain[:-1], outputs, () if arrays[0].perturbed else None)


def _convolution_backward(instruction_set: str, sizes: ConvolutionSizes, kept: Any, dy: Any) -> Any:
    (x, *statistics, weight), y, wants_dx = kept
    if isinstance(dy, SymbolicZero):
        return (None,) * 5
    wanted = Output(x.shape) if wants_dx == () else None, Output(weight.shape), Output(y.shape[-1:])
    buffers = x, *statistics, weight, y, dy, *wanted
    dx, dweight, dbias = run(instruction_set, Kernel.CONVOLUTION_BACKWARD, sizes, buffers)[-3:]
    return dx, None, None, dweight, dbias


convolution.defvjp(_convolution_forward, _convolution_backward, symbolic_zeros=True)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def recurrent(
    instruction_set: str, sizes: Any, inputs: Array, weight: Array, stored: Array, restarts: Array
) -> Array:
    """A cell's state after each step of some sequences."""
    buffers = inputs, weight, stored, restarts, Output(stored.shape), None, None
    return run(instruction_set, Kernel.RECURRENT, sizes, buffers)[-3]


def _recurrent_forward(instruction_set: str, sizes: Any, *arrays: Array) -> Any:
    _, weight, stored, restarts = arrays
    shapes = [stored.shape, stored.shape, (len(stored), _KEPT_FOR_EACH_UNIT * sizes.units)]
    buffers = *arrays, *map(Output, shapes)
    after, before, kept = run(instruction_set, Kernel.RECURRENT, sizes, buffers)[-3:]
    return after, (weight, restarts, before, kept)


def _recurrent_backward(instruction_set: str, sizes: Any, kept: Any, cotangent: Array) -> Any:
    shapes = [(len(cotangent), kept[0].shape[1]), kept[0].shape, cotangent.shape]
    buffers = *kept, cotangent, *map(Output, shapes)
    return *run(instruction_set, Kernel.RECURRENT_BACKWARD, sizes, buffers)[-3:], None


recurrent.defvjp(_recurrent_forward, _recurrent_backward)
