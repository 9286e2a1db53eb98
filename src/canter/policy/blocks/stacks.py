"""Dense layers that are gathered into a stack, so that one call of a kernel computes them all."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from canter.native import library
from canter.native.layers import StackLayer, compute_stacks
from canter.native.stacks import MOST_IN_A_STACK
from canter.policy.arrays import Array, namespace

NORMALIZATION_EPSILON = 1e-5

Moments = tuple[Array, Array]  # The mean and the variance of each unit, over a batch.


def _tanh(values: Array) -> Array:
    return np.tanh(values) if isinstance(values, np.ndarray) else namespace(values).tanh(values)


def relu(values: Array) -> Array:
    # `maximum` would give JAX a gradient that also handles ties, at twice the operations.
    return np.maximum(values, 0) if isinstance(values, np.ndarray) else values * (values > 0)


def sigmoid(values: Array) -> Array:
    return 0.5 + 0.5 * _tanh(0.5 * values)  # Unlike exp, tanh cannot overflow.


def _swish(values: Array) -> Array:
    # x·sigmoid(x), through tanh because that cannot overflow.
    return 0.5 * values * (1 + _tanh(0.5 * values))


def _elu(values: Array) -> Array:
    return relu(values) + namespace(values).expm1(values - relu(values))


def _softplus(values: Array) -> Array:
    return namespace(values).logaddexp(values, np.float32(0))


def _gelu(values: Array) -> Array:
    """x Φ(x). NumPy has no erf, so this is Abramowitz and Stegun's 7.1.26, within 1.5e-7."""
    xp, size = namespace(values), abs(values)
    t = 1 / (1 + 0.2316419 * size)
    series = (((1.061405429 * t - 1.453152027) * t + 1.421413741) * t - 0.284496736) * t
    tail = 0.5 * (series + 0.254829592) * t * xp.exp(-0.5 * xp.minimum(size, 20) ** 2)
    return values * xp.where(values > 0, 1 - tail, tail)


# The kernels have the first three. The others are for policies that other libraries trained.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": _tanh,
    "relu": relu,
    "swish": _swish,
    "leaky_relu": lambda values: namespace(values).where(values > 0, values, 0.01 * values),
    "elu": _elu,
    "selu": lambda values: 1.050701 * relu(values) + 1.7580993 * _elu(values - relu(values)),
    "gelu": _gelu,
    "sigmoid": sigmoid,
    "softplus": _softplus,
    "mish": lambda values: values * _tanh(_softplus(values)),
}


def standardize_rows(values: Array) -> Array:
    """Layer normalisation (Ba et al. 2016), before its gain and shift."""
    centered = values - values.mean(axis=-1, keepdims=True)
    variance = (centered * centered).mean(axis=-1, keepdims=True)
    return centered / namespace(values).sqrt(variance + NORMALIZATION_EPSILON)


class Stack(NamedTuple):
    """Values, and the layers that they have yet to pass through."""

    values: Array
    layers: tuple[StackLayer, ...] = ()

    def then(self, layer: StackLayer) -> "Stack":
        if len(self.layers) == MOST_IN_A_STACK:
            return Stack(self.output(), (layer,))
        return Stack(self.values, (*self.layers, layer))

    def with_last(self, **changes: object) -> "Stack":
        return Stack(self.values, (*self.layers[:-1], self.layers[-1]._replace(**changes)))  # type: ignore[arg-type]

    def output(self) -> Array:
        return with_moments(self)[0][0]

    @property
    def instruction_set(self) -> str | None:
        """Of the kernels that can compute all its layers, if any can."""
        values, layers = self
        is_native = all(layer.arithmetic.is_native(values, layer.weight) for layer in layers)
        is_native &= all(layer.activation in library.ACTIVATIONS for layer in layers)
        fits = is_native and layers and values.ndim == 2
        return layers[0].arithmetic.instruction_set if fits else None


def side_by_side(*stacks: Stack) -> list[Array]:
    """Each stack's output. Kernels can give each a thread, but then compute even unused ones."""
    return [output for output, _ in with_moments(*stacks)]


def with_moments(*stacks: Stack) -> list[tuple[Array, list[Moments]]]:
    """As `side_by_side`, with the moments of each layer that normalises its batch."""
    instruction_set, *others = {stack.instruction_set for stack in stacks}
    if others or not instruction_set:
        return [_layer_by_layer(stack) for stack in stacks]
    return [
        (output, [(own[0], own[1]) for own in moments])
        for output, moments in compute_stacks(instruction_set, stacks)
    ]


def _layer_by_layer(stack: Stack) -> tuple[Array, list[Moments]]:
    values, moments = stack.values, list[Moments]()
    for layer in stack.layers:
        # An activation that the kernels lack is applied after them.
        apart = None if layer.activation in library.ACTIVATIONS else layer.activation
        own = Stack(values, (layer._replace(activation=None) if apart else layer,))
        if layer.arithmetic.instruction_set and own.instruction_set:
            ((values, found),) = with_moments(own)
            values, moments = ACTIVATIONS[apart](values) if apart else values, moments + found
            continue
        values = layer.arithmetic.dot(values, layer.weight)
        values = values if layer.bias is None else values + layer.bias
        if layer.normalization == "layer":
            values = standardize_rows(values) * layer.gain + layer.shift
        elif layer.normalization == "batch":
            mean = values.mean(axis=0)
            variance = ((values - mean) ** 2).mean(axis=0)
            factor = layer.gain * (variance + NORMALIZATION_EPSILON) ** -0.5
            values = (values - mean) * factor + layer.shift
            moments.append((mean, variance))
        values = ACTIVATIONS[layer.activation](values) if layer.activation else values
    return values, moments
