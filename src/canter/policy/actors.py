"""The act step: from observations and noise to samples.

`Actor` runs any policy, on NumPy or inside compiled JAX code. Between two steps a simulator pushes
Python out of the CPU's caches, and each call then costs about a microsecond. So the commonest
policies also have a quick form, which runs the whole network in one kernel or in bare NumPy calls.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from canter.native import library
from canter.native.acting import DenseStack
from canter.native.layers import StackLayer
from canter.native.stacks import MOST_IN_A_STACK
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array, Parameters, join, namespace
from canter.policy.batching import overflowed
from canter.policy.blocks.dense import Activation, Dense, LayerNorm, Vector
from canter.policy.blocks.stacks import ACTIVATIONS
from canter.policy.distributions import Distribution, gumbel_max
from canter.policy.heads import FreeStd
from canter.policy.masks import check_something_allowed
from canter.policy.observations import MEAN, NORMALIZED_LIMITS, SCALE, Inputs
from canter.policy.spaces import Leaves

_ON_NUMPY: dict[Any, Any] = ACTIVATIONS | {"tanh": np.tanh}
_Stack = Callable[[np.ndarray], np.ndarray]  # From raw numbers to the head's outputs.


class Decision(NamedTuple):
    observation: Leaves  # As the policy saw it, with its frames stacked.
    sample: Array
    distribution: Distribution
    recurrent_state: Array = None  # From before the observation.


class Actor:
    def __init__(self, architecture: Architecture, weights: Parameters) -> None:
        self._architecture, self._head, self._weights = architecture, architecture.output, weights

    def act(self, observation: Leaves, noise: Array | None, warming_up: Array = False) -> Decision:
        """Sample actions: the likeliest if `noise` is None, and uniform during the warm-up."""
        distribution = self.predict(observation)
        return Decision(observation, self._choose(distribution, noise, warming_up), distribution)

    def act_from(
        self, state: Array, observation: Leaves, noise: Array | None, warming_up: Array = False
    ) -> tuple[Decision, Array]:
        """`act` from a recurrent state, which is None without memory. Also returns the next one."""
        if state is None:
            return self.act(observation, noise, warming_up), None
        distribution, cells = self.advance(state, observation)
        sample = self._choose(distribution, noise, warming_up)
        decision = Decision(observation, sample, distribution, state)
        return decision, self._architecture.recurrent_state(cells, sample)

    def respond(
        self, observation: Leaves, noise: Array | None, warming_up: bool
    ) -> tuple[Decision, Leaves]:
        """`act` on NumPy, and the valid actions that its samples stand for."""
        decision = self.act(observation, noise, warming_up)
        return decision, self.actions_of(decision)

    def actions_of(self, decision: Decision) -> Leaves:
        if math.isnan(np.vdot(decision.sample, decision.sample)):  # The fastest test for NaN.
            raise overflowed(self._architecture.observation_space, decision.observation)
        return self._architecture.actions.write(decision.sample)

    def predict(self, observation: Leaves) -> Distribution:
        return self._architecture.actor(self._weights, self._read(observation))

    def advance(self, state: Array, observation: Leaves) -> tuple[Distribution, Array]:
        """`predict` for a policy with memory. It also returns the cell's next state."""
        return self._architecture.advance(self._weights, self._read(observation, state))

    def sample(self, distribution: Distribution, noise: Array) -> Array:
        return self._head.sample(distribution, noise)

    def _read(self, observation: Leaves, state: Array | None = None) -> Inputs:
        inputs = self._architecture.read(self._weights, observation, state)
        if isinstance(inputs.mask, np.ndarray):
            check_something_allowed(
                self._architecture.actions.branches,
                inputs.mask,
                self._architecture.set_layout.pointer_start,
            )
        return inputs

    def _choose(self, distribution: Distribution, noise: Array | None, warming_up: Array) -> Array:
        if noise is None:
            return self._head.mode(distribution)
        usual = self.sample(distribution, noise)
        if warming_up is False:
            return usual
        # Compiled code cannot know beforehand, so it draws both.
        uniform = self._head.uniform_sample(distribution, noise)
        return namespace(noise).where(warming_up, uniform, usual)


class _NumpyStack:
    """What `DenseStack` does, in NumPy."""

    def __init__(
        self, rows: int, statistics: tuple[Array, Array] | None, layers: Sequence[StackLayer]
    ) -> None:
        self._shape = rows, len(layers[0].weight)
        self._statistics = statistics and [_for_each(rows, part) for part in statistics]
        self._limits = [np.full(self._shape, limit) for limit in NORMALIZED_LIMITS]
        *hidden, last = layers
        self._weight, self._bias = last.weight, _for_each(rows, last.bias)
        self._hidden = [
            (layer.weight, _for_each(rows, layer.bias), _ON_NUMPY[layer.activation])
            for layer in hidden
        ]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        values = values.reshape(self._shape)
        if self._statistics:
            (mean, scale), (low, high) = self._statistics, self._limits
            values = np.minimum(np.maximum((values - mean) * scale, low), high)
        for weight, bias, activate in self._hidden:
            values = activate(values.dot(weight) + bias)
        return values.dot(self._weight) + self._bias


def _for_each(rows: int, vector: np.ndarray) -> np.ndarray:
    return vector[None].repeat(rows, axis=0)  # Broadcasting would double an operation's time.


class _QuickActor(Actor):
    """A faster actor for one array of numbers and a plain stack of dense layers."""

    def __init__(
        self, architecture: Architecture, weights: Parameters, rows: int, stack: _Stack
    ) -> None:
        if "log_std" in weights:
            weights = weights | {"log_std": _for_each(rows, weights["log_std"])}
        super().__init__(architecture, weights)
        self._stack = stack

    def predict(self, observation: Leaves) -> Distribution:
        if len(observation) > 1:  # A mask has come with it.
            return super().predict(observation)
        return self._head.read(self._weights, self._stack(observation[0]), None)


class _QuickGaussianActor(_QuickActor):
    """For purely continuous actions whose standard deviation is a free parameter."""

    def __init__(
        self, architecture: Architecture, weights: Parameters, rows: int, stack: _Stack
    ) -> None:
        super().__init__(architecture, weights, rows, stack)
        self._log_std = self._weights["log_std"]
        self._std = np.exp(self._log_std)

    def predict(self, observation: Leaves) -> Distribution:
        return Distribution(self._stack(observation[0]), self._log_std, ())

    def sample(self, distribution: Distribution, noise: Array) -> Array:
        return distribution.mean + self._std * noise


class _NativeGaussianActor(_QuickGaussianActor):
    """For an action that is one float32 vector, which the kernel also samples and clips."""

    def __init__(
        self, architecture: Architecture, weights: Parameters, rows: int, stack: DenseStack
    ) -> None:
        super().__init__(architecture, weights, rows, stack)
        ((_, _, scale, offset, low, high),) = architecture.actions.decodings
        parts = self._std[:1], 1 if scale is None else scale, 0 if offset is None else offset
        self._kernel = stack.gaussian(np.stack(np.broadcast_arrays(*parts, low, high)))

    def respond(
        self, observation: Leaves, noise: Array | None, warming_up: bool
    ) -> tuple[Decision, Leaves]:
        if noise is None or warming_up or (found := self._kernel(observation[0], noise)) is None:
            return super().respond(observation, noise, warming_up)
        distribution = Distribution(found[0], self._log_std, ())
        return Decision(observation, found[1], distribution), (found[2],)


class _QuickChoiceActor(_QuickActor):
    """For an action that is a single discrete choice."""

    def predict(self, observation: Leaves) -> Distribution:
        if len(observation) > 1:
            return super().predict(observation)
        return Distribution(None, None, (self._stack(observation[0]),))

    def sample(self, distribution: Distribution, noise: Array) -> Array:
        return gumbel_max(distribution.logits[0], noise)


class _QuickRecurrentActor(Actor):
    """Runs the dense layers before the cell in one kernel, and those after it in another."""

    def __init__(self, architecture: Architecture, weights: Parameters, rows: int) -> None:
        super().__init__(architecture, weights)
        memory, instruction_set = architecture.recurrent, architecture.instruction_set
        assert memory and instruction_set
        before, after = memory.stack(weights, None).layers, _layers_of(architecture, weights)
        self._memory, self._before = memory, DenseStack(instruction_set, rows, None, before)
        self._after = DenseStack(instruction_set, rows, None, after)

    def advance(self, state: Array, observation: Leaves) -> tuple[Distribution, Array]:
        memory, weights, inputs = self._memory, self._weights, self._read(observation, state)
        encoded = join([encoder.encode(weights, inputs) for encoder in memory.encoders])
        gates = self._before(join([encoded, state[:, memory.cell_size :]]))
        cells = memory.run_cell(weights, gates, state[:, : memory.cell_size])
        outputs = self._after(join([encoded, cells[:, : memory.units]]))
        return self._head.read(weights, outputs, inputs.mask), cells


def _is_one_stack(architecture: Architecture) -> bool:
    """Whether the hidden layers and the output layer join into a single stack."""
    kinds = {type(block) for block in architecture.trunk.layers}
    if architecture.activation not in library.ACTIVATIONS or architecture.set_layout.pointer:
        return False
    return kinds <= {Dense, LayerNorm, Activation} and len(architecture.hidden) < MOST_IN_A_STACK


def _layers_of(architecture: Architecture, weights: Parameters) -> Sequence[StackLayer]:
    return architecture.actor_stack(weights, None, Inputs(None)).layers


def _stack_for(architecture: Architecture, weights: Parameters, rows: int) -> _Stack | None:
    """The whole network as one function, if it is one stack that reads one array of numbers."""
    reader, trunk = architecture.observations, architecture.trunk
    if (
        [type(encoder) for encoder in trunk.encoders] != [Vector]
        or [leaf.stored_dtype for leaf in reader.leaves] != [np.float32]
        or reader.mask_parts
        or (reader.normalize and np.any(reader.number_limits[1] != NORMALIZED_LIMITS[1]))
        or not _is_one_stack(architecture)
    ):
        return None
    layers = _layers_of(architecture, weights)
    statistics = (weights[MEAN], weights[SCALE]) if reader.normalize else None
    if architecture.instruction_set and rows:
        return DenseStack(architecture.instruction_set, rows, statistics, layers)
    return None if architecture.layer_norm else _NumpyStack(rows, statistics, layers)


def actor_for(architecture: Architecture, weights: Parameters, rows: int) -> Actor:
    """The fastest actor for NumPy batches of exactly `rows` observations."""
    actions = architecture.actions
    is_bypassed = architecture.recurrent and architecture.recurrent.is_bypassed
    if is_bypassed and architecture.has_kernels and rows and _is_one_stack(architecture):
        return _QuickRecurrentActor(architecture, weights, rows)
    if (stack := _stack_for(architecture, weights, rows)) is None:
        return Actor(architecture, weights)
    if isinstance(architecture.output, FreeStd) and not actions.branches:
        forms = [(leaf.dtype, len(leaf.shape)) for leaf in actions.leaves]
        if isinstance(stack, DenseStack) and forms == [("float32", 1)]:
            return _NativeGaussianActor(architecture, weights, rows, stack)
        return _QuickGaussianActor(architecture, weights, rows, stack)
    if not architecture.output.gives_q_values and actions.sample_size == len(actions.branches) == 1:
        return _QuickChoiceActor(architecture, weights, rows, stack)
    return _QuickActor(architecture, weights, rows, stack)
