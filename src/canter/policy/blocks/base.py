"""A network as a list of blocks, which learning, acting and export all walk.

Blocks hold no weights. Those are one flat dict with dotted names, such as "trunk.0.weight", and a
block's `name` is the prefix of its weights' names. The same code runs on NumPy and on JAX.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from canter.policy.arrays import Array, Parameters, join
from canter.policy.blocks.stacks import Stack
from canter.policy.observations import Inputs

# Draws a layer's weight [inputs, outputs] and bias [outputs]. Initialisers use NumPy, because each
# eager JAX operation would be compiled first.
Initializer = Callable[[np.random.Generator, int, int], tuple[np.ndarray, np.ndarray]]


class Block:
    size: int  # The number of output features.

    def init(self, rng: np.random.Generator, initializer: Initializer) -> Parameters:
        return {}

    @property
    def weight_count(self) -> int:
        """About how many weights the block has. It is used to plan memory and threads."""
        return 0

    @property
    def multiplications(self) -> int:
        """About how many multiplications the block does for one observation."""
        return self.weight_count


class Encoder(Block, ABC):
    """Turns one part of an observation into features."""

    @abstractmethod
    def encode(self, parameters: Parameters, inputs: Inputs) -> Array:
        """Return the features, as [B, size]."""


class Layer(Block, ABC):
    """Turns features into other features."""

    @abstractmethod
    def extend(self, parameters: Parameters, stack: Stack, inputs: Inputs) -> Stack:
        """Add this layer to the stack of the blocks before it. Few layers also need `inputs`.

        A layer that no stack can hold computes the stack's output, and starts a new one.
        """


@dataclass(frozen=True)
class Network:
    """Encoders side by side, whose features are joined and pass through the layers in turn."""

    encoders: tuple[Encoder, ...]
    layers: tuple[Layer, ...]
    size: int  # The number of output features.

    @property
    def blocks(self) -> tuple[Block, ...]:
        """All blocks, in the order of initialisation. Reordering them changes what a seed gives."""
        return *self.layers, *self.encoders

    def init(self, rng: np.random.Generator, initializer: Initializer) -> Parameters:
        parameters: Parameters = {}
        for block in self.blocks:
            parameters |= block.init(rng, initializer)
        return parameters

    def apply(self, parameters: Parameters, inputs: Inputs, extra: Array | None = None) -> Array:
        """`extra` is joined to the encoders' features. A critic reads the action that way."""
        return self.stack(parameters, self.encode(parameters, inputs), inputs, extra).output()

    def encode(self, parameters: Parameters, inputs: Inputs) -> Array:
        return join([encoder.encode(parameters, inputs) for encoder in self.encoders])

    def stack(
        self, parameters: Parameters, encoded: Array, inputs: Inputs, extra: Array | None = None
    ) -> Stack:
        """The second half of `apply`, not yet computed, so that an output layer can follow."""
        stack = Stack(encoded if extra is None else join([encoded, extra]))
        for layer in self.layers:
            stack = layer.extend(parameters, stack, inputs)
        return stack
