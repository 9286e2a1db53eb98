"""The blocks of a plain dense network, and the ways to draw their first weights."""

import math
from dataclasses import dataclass

import numpy as np

from canter.native.layers import StackLayer
from canter.native.matmul import PLAIN, MatmulBackend
from canter.policy.arrays import Array, Parameters, join
from canter.policy.blocks.base import Encoder, Initializer, Layer
from canter.policy.blocks.stacks import ACTIVATIONS, Stack, standardize_rows
from canter.policy.observations import Inputs


def orthogonal(gain: float, biased: bool = False) -> Initializer:
    """Orthogonal weights (Saxe et al. 2014), as is usual for PPO.

    Hidden layers pass `biased`. With zero biases and centred inputs a tanh network is an odd
    function, so it learns a symmetric task's value slowly, and a ReLU network is dead at the mean.
    """

    def draw(rng: np.random.Generator, inputs: int, outputs: int) -> tuple[np.ndarray, np.ndarray]:
        q, r = np.linalg.qr(rng.standard_normal((max(inputs, outputs), min(inputs, outputs))))
        q *= np.sign(np.diag(r))
        bias = fan_in_uniform(rng, inputs, outputs)
        return gain * (q if inputs >= outputs else q.T), bias if biased else np.zeros(outputs)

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


def dense_layer(
    parameters: Parameters,
    name: str,
    arithmetic: MatmulBackend = PLAIN,
    activation: str | None = None,
) -> StackLayer:
    weight, bias = parameters[f"{name}.weight"], parameters[f"{name}.bias"]
    return StackLayer(weight, bias, arithmetic, activation)


def dense(
    parameters: Parameters,
    name: str,
    inputs: Array,
    arithmetic: MatmulBackend = PLAIN,
    activation: str | None = None,
) -> Array:
    return Stack(inputs, (dense_layer(parameters, name, arithmetic, activation),)).output()


@dataclass(frozen=True)
class Vector(Encoder):
    """Passes on `inputs.vector`: an observation's plain numbers and one-hot choices."""

    size: int

    def encode(self, parameters: Parameters, inputs: Inputs) -> Array:
        return inputs.vector


@dataclass(frozen=True)
class SomeColumns(Encoder):
    """Passes on some of `inputs.vector`, for an actor whose critic reads more."""

    columns: tuple[int, ...]
    size: int

    def encode(self, parameters: Parameters, inputs: Inputs) -> Array:
        vector: Array = inputs.vector
        return vector[:, np.array(self.columns)]


@dataclass(frozen=True)
class Dense(Layer):
    name: str
    input_size: int
    size: int
    # Ranges of inputs that would be drowned out by the many others. Their initial weights are
    # scaled up, so that each range has as much effect as all the inputs together.
    emphasized: tuple[tuple[int, int], ...] = ()
    arithmetic: MatmulBackend = PLAIN
    activation: str | None = None  # In place of an Activation block after it.

    @property
    def weight_count(self) -> int:
        return self.input_size * self.size

    def init(self, rng: np.random.Generator, initializer: Initializer) -> Parameters:
        parameters = init_dense(rng, self.name, self.input_size, self.size, initializer)
        for start, stop in self.emphasized:
            rows = parameters[f"{self.name}.weight"][start:stop]
            rows *= math.sqrt(self.input_size / max(len(rows), 1))
        return parameters

    def extend(self, parameters: Parameters, stack: Stack, inputs: Inputs) -> Stack:
        return stack.then(dense_layer(parameters, self.name, self.arithmetic, self.activation))


@dataclass(frozen=True)
class GoalDense(Dense):
    """With a goal g, the weights are W + Σ gᵢ Wᵢ: a linear hypernetwork."""

    goal_columns: tuple[slice, ...] = ()  # Where g is in the observation's vector.

    def init(self, rng: np.random.Generator, initializer: Initializer) -> Parameters:
        parameters = super().init(rng, initializer)
        goal_size = sum(columns.stop - columns.start for columns in self.goal_columns)
        weights = [initializer(rng, self.input_size, self.size)[0] for _ in range(goal_size)]
        return parameters | {f"{self.name}.by_goal": np.vstack(weights, dtype=np.float32)}

    def extend(self, parameters: Parameters, stack: Stack, inputs: Inputs) -> Stack:
        vector: Array = inputs.vector
        values = stack.output()
        goal = join([vector[:, columns] for columns in self.goal_columns])
        products = (goal[:, :, None] * values[:, None]).reshape(len(goal), -1)
        shift = self.arithmetic.dot(products, parameters[f"{self.name}.by_goal"])
        return Stack(dense(parameters, self.name, values, self.arithmetic) + shift)


@dataclass(frozen=True)
class LayerNorm(Layer):
    name: str
    size: int

    def init(self, rng: np.random.Generator, initializer: Initializer) -> Parameters:
        gain, shift = np.ones(self.size, np.float32), np.zeros(self.size, np.float32)
        return {f"{self.name}.gain": gain, f"{self.name}.shift": shift}

    def extend(self, parameters: Parameters, stack: Stack, inputs: Inputs) -> Stack:
        gain, shift = parameters[f"{self.name}.gain"], parameters[f"{self.name}.shift"]
        if stack.layers and not (stack.layers[-1].activation or stack.layers[-1].normalization):
            return stack.with_last(normalization="layer", gain=gain, shift=shift)
        return Stack(standardize_rows(stack.output()) * gain + shift)


@dataclass(frozen=True)
class Activation(Layer):
    function: str  # A key of ACTIVATIONS.
    size: int

    def extend(self, parameters: Parameters, stack: Stack, inputs: Inputs) -> Stack:
        if stack.layers and not stack.layers[-1].activation:
            return stack.with_last(activation=self.function)
        return Stack(ACTIVATIONS[self.function](stack.output()))
