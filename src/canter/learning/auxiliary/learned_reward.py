"""What the objectives share whose reward comes from a network of their own."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.learning.auxiliary.base import Auxiliary, Context, RewardInputs
from canter.learning.optimization import Metrics, Optimizer, Trainable
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array, Parameters, join
from canter.policy.blocks.base import Network
from canter.policy.blocks.dense import dense, init_dense, orthogonal

HIDDEN = orthogonal(math.sqrt(2), biased=True)
_OPTIMIZER = Optimizer("adam")
_STEPS_IN_STATISTICS = 20  # Gradient steps over which a reward's mean and variance are forgotten.


class RewardState(NamedTuple):
    network: Trainable
    moments: Array  # The running mean of the raw reward, its variance, and the weight behind both.


@dataclass(frozen=True)
class LearnedReward(Auxiliary, ABC):
    gamma: float = 0.99
    hidden: tuple[int, ...] = (128, 128)
    learning_rate: float = 1e-3

    @abstractmethod
    def first_parameters(self, rng: np.random.Generator) -> Parameters: ...

    @abstractmethod
    def raw_rewards(self, parameters: Parameters, steps: RewardInputs) -> Array:
        """[B], before any scaling."""

    @abstractmethod
    def loss(
        self, parameters: Parameters, context: Context, steps: RewardInputs, keys: Array
    ) -> Array: ...

    def scaled(self, reward: Array, mean: Array, variance: Array, progress: Array) -> Array:
        """So that its return is about as large as the task's normalised one."""
        return reward * max(1 - self.gamma, 1e-3)

    def init(self, rng: np.random.Generator) -> RewardState:
        network = _OPTIMIZER.init(self.first_parameters(rng), self.architecture.instruction_set)
        return RewardState(network, np.zeros(3, np.float32))

    def rewards(self, context: Context, steps: RewardInputs) -> Array:
        network, (mean, variance, count) = context.states[self.name]
        reward = self._paid(network.parameters.unpack(), steps)
        reward = self.scaled(reward, mean, variance, context.progress)
        return jnp.where(count > 0, self.weight * reward, 0.0)

    def update(
        self, context: Context, steps: RewardInputs, keys: Array
    ) -> tuple[RewardState, Metrics]:
        network, moments = context.states[self.name]
        before = network.parameters.unpack()
        loss, gradient = jax.value_and_grad(self.loss)(before, context, steps, keys)
        reward = self._paid(before, steps)
        network = _OPTIMIZER.step(network, gradient, self.learning_rate)
        metrics = {f"{self.name}_loss": loss, f"{self.name}_reward": reward.mean()}
        return RewardState(network, _with_batch(moments, reward)), metrics

    @property
    def activation(self) -> str:
        return "relu"

    @property
    def body(self) -> Architecture:
        """It reads what the critic does, through layers of its own and without memory."""
        plain = replace(
            self.architecture.critic, memory=None, layer_norm=False, goal_conditioning=False
        )
        return replace(plain, hidden=self.hidden, activation=self.activation)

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
        hidden = network.init(rng, HIDDEN)
        return hidden | init_dense(rng, name, network.size, size, orthogonal(1.0))

    def _paid(self, parameters: Parameters, steps: RewardInputs) -> Array:
        reward = self.raw_rewards(parameters, steps)
        if self.reads_revisits and steps.revisits is not None:
            return jnp.where(steps.revisits, 0.0, reward)
        return reward


def _with_batch(moments: Array, reward: Array) -> Array:
    mean, variance, count = moments
    count = jnp.minimum(count + 1, _STEPS_IN_STATISTICS)
    mean += (reward.mean() - mean) / count
    return jnp.stack([mean, variance + (((reward - mean) ** 2).mean() - variance) / count, count])
