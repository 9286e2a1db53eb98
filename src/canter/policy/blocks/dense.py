"""Dense layers. Parameters are one flat dict with dotted names, such as "trunk.0.weight"."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from canter.policy.arrays import Array, Parameters, namespace

LAYER_NORM_EPSILON = 1e-5


def _tanh(values: Array) -> Array:
    return np.tanh(values) if isinstance(values, np.ndarray) else namespace(values).tanh(values)


def relu(values: Array) -> Array:
    # `maximum` would give JAX a gradient that also handles ties, at twice the operations.
    return np.maximum(values, 0) if isinstance(values, np.ndarray) else values * (values > 0)


def _swish(values: Array) -> Array:
    # x·sigmoid(x), through tanh because that cannot overflow.
    return 0.5 * values * (1 + _tanh(0.5 * values))


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {"tanh": _tanh, "relu": relu, "swish": _swish}

# Gives a layer's weight [inputs, outputs] and bias [outputs]. They draw on NumPy, because each
# eager JAX operation would be compiled first.
Initializer = Callable[[np.random.Generator, int, int], tuple[np.ndarray, np.ndarray]]


def orthogonal(gain: float, biased: bool = False) -> Initializer:
    """Orthogonal weights (Saxe et al. 2014), as is usual for PPO.

    Hidden layers are `biased`. With zero biases and centred inputs a tanh network is an odd
    function, which is slow to learn a symmetric task's value, and a ReLU one is dead at the mean.
    """

    def draw(rng: np.random.Generator, inputs: int, outputs: int) -> tuple[np.ndarray, np.ndarray]:
        q, r = np.linalg.qr(rng.standard_normal((max(inputs, outputs), min(inputs, outputs))))
        q *= np.sign(np.diag(r))
        return gain * (q if inputs >= outputs else q.T), biased * fan_in_uniform(
            rng, inputs, outputs
        )

    return draw


def fan_in(rng: np.random.Generator, inputs: int, outputs: int) -> tuple[np.ndarray, np.ndarray]:
    """Uniform within ±1/√inputs, as in the code that came with TD3."""
    return fan_in_uniform(rng, inputs, inputs, outputs), fan_in_uniform(rng, inputs, outputs)


def fan_in_uniform(rng: np.random.Generator, inputs: int, *shape: int) -> np.ndarray:
    return rng.uniform(-(inputs**-0.5), inputs**-0.5, shape)


def init_dense(
    rng: np.random.Generator, name: str, inputs: int, outputs: int, initializer: Initializer
) -> Parameters:
    weight, bias = initializer(rng, inputs, outputs)
    return {
        f"{name}.weight": np.ascontiguousarray(weight, np.float32),
        f"{name}.bias": bias.astype(np.float32),
    }


def dense(parameters: Parameters, name: str, inputs: Array) -> Array:
    # For one observation NumPy's `dot` takes half the time of `@`.
    return inputs.dot(parameters[f"{name}.weight"]) + parameters[f"{name}.bias"]


def init_layers(
    rng: np.random.Generator,
    name: str,
    widths: tuple[int, ...],
    initializer: Initializer,
    layer_norm: bool,
) -> Parameters:
    """Hidden layers. `widths` starts with that of the input."""
    parameters: Parameters = {}
    for index, (inputs, outputs) in enumerate(pairwise(widths)):
        parameters |= init_dense(rng, f"{name}.{index}", inputs, outputs, initializer)
        if layer_norm:
            parameters[f"{name}.{index}.gain"] = np.ones(outputs, np.float32)
            parameters[f"{name}.{index}.shift"] = np.zeros(outputs, np.float32)
    return parameters


def layers(
    parameters: Parameters,
    name: str,
    depth: int,
    activation: str,
    layer_norm: bool,
    values: Array,
    goal: Array | None = None,
) -> Array:
    """With a goal g, the last layer's weights are W + Σ gᵢ Wᵢ: a linear hypernetwork."""
    for index in range(depth):
        inputs, values = values, dense(parameters, f"{name}.{index}", values)
        if goal is not None and index == depth - 1:
            products = (goal[:, :, None] * inputs[:, None]).reshape(len(goal), -1)
            values = values + products.dot(parameters[f"{name}.{index}.by_goal"])
        if layer_norm:
            gain, shift = parameters[f"{name}.{index}.gain"], parameters[f"{name}.{index}.shift"]
            values = standardize_rows(values) * gain + shift
        values = ACTIVATIONS[activation](values)
    return values


def standardize_rows(values: Array) -> Array:
    """Layer normalisation (Ba et al. 2016), before its gain and shift."""
    centered = values - values.mean(axis=-1, keepdims=True)
    variance = (centered * centered).mean(axis=-1, keepdims=True)
    return centered / namespace(values).sqrt(variance + LAYER_NORM_EPSILON)
