"""What the networks that give rewards share."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from canter.learning.auxiliary.guidance import Signal
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array, Parameters, join
from canter.policy.blocks.base import Network
from canter.policy.blocks.dense import dense, init_dense, orthogonal
from canter.policy.observations import Inputs

HIDDEN = orthogonal(math.sqrt(2), biased=True)


class RewardInputs(NamedTuple):
    """Steps, as a reward's network reads them. Every array is [B, ...]."""

    inputs: Inputs
    sample: Array
    next_inputs: Inputs
    terminated: Array
    revisits: Array = None  # Only in a rollout: see revisits.py.


@dataclass(frozen=True)
class RewardModel(ABC):
    signal: Signal
    architecture: Architecture  # The policy's.

    @abstractmethod
    def init(self, rng: np.random.Generator) -> Parameters: ...

    @abstractmethod
    def reward(self, parameters: Parameters, steps: RewardInputs) -> Array:
        """[B], before any scaling."""

    @abstractmethod
    def loss(
        self, parameters: Parameters, steps: RewardInputs, shown: RewardInputs | None, key: Array
    ) -> Array:
        """`shown` are as many demonstrated steps, for a model that has demonstrations."""

    @property
    def body(self) -> Architecture:
        """It reads what the critic does, through layers of its own and without memory."""
        plain = replace(
            self.architecture.critic, memory=None, layer_norm=False, goal_conditioning=False
        )
        activation = "relu" if self.signal.is_scaled else plain.activation
        return replace(plain, hidden=self.signal.hidden, activation=activation)

    def action_features(self, sample: Array) -> Array:
        return join(self.architecture.actions.features(sample))

    @property
    def action_size(self) -> int:
        actions = self.architecture.actions
        return actions.continuous_size + sum(actions.branches)

    def layer(
        self, parameters: Parameters, name: str, values: Array, activation: str | None = None
    ) -> Array:
        return dense(parameters, name, values, self.architecture.output_arithmetic, activation)

    @staticmethod
    def with_output(rng: np.random.Generator, network: Network, name: str, size: int) -> Parameters:
        """The first weights of a network, and of a linear layer after it."""
        return network.init(rng, HIDDEN) | init_dense(
            rng, name, network.size, size, orthogonal(1.0)
        )
