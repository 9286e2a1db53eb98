"""The end of a policy's network: from features to a distribution, and from that to samples."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import ClassVar, Literal

import numpy as np

from canter.native.matmul import PLAIN, MatmulBackend
from canter.policy.actions import ActionWriter
from canter.policy.arrays import Array, Parameters, clip, join, namespace
from canter.policy.blocks.base import Initializer
from canter.policy.blocks.dense import dense_layer, init_dense
from canter.policy.blocks.sets import output_count, with_output
from canter.policy.blocks.stacks import Stack
from canter.policy.distributions import Distribution
from canter.policy.masks import MASKED_LOGIT
from canter.policy.noise import to_uniform
from canter.policy.observations import Inputs
from canter.policy.sets import Pointer

LOG_STD_LIMITS = (-10.0, 2.0)

LARGEST_EPSILON = np.float32(0.9999)  # So that the best choice is always the likeliest.
_MARGIN = 0.1  # By which a demonstrated action's Q should lead, where returns are about 1.


@dataclass(frozen=True)
class Head:
    """Gaussians for the continuous part of an action, and a categorical for each choice."""

    actions: ActionWriter
    arithmetic: MatmulBackend = PLAIN
    mean_limit: float | None = None
    pointer: Pointer | None = None

    learns_std_by_state: ClassVar[bool] = False
    squashes_mean: ClassVar[bool] = False  # With tanh.
    squashes_sample: ClassVar[bool] = False
    is_deterministic: ClassVar[bool] = False  # Its noise is only for exploring.
    gives_q_values: ClassVar[bool] = False  # In place of logits.

    @property
    def noise_size(self) -> int:
        """How many standard normal numbers a sample takes."""
        return self.actions.continuous_size + 2 * sum(self.actions.branches)

    @property
    def uses_tanh(self) -> bool:
        """Whether the likeliest continuous action passes through tanh."""
        return self.squashes_mean or self.squashes_sample

    @cached_property
    def columns(self) -> list[slice]:
        """Where the output layer has the means, the log deviations and each choice's logits."""
        means = self.actions.continuous_size
        sizes = [means, means if self.learns_std_by_state else 0, *self.actions.branches]
        return [slice(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]

    def init(
        self, rng: np.random.Generator, features: int, initializer: Initializer, std: float
    ) -> Parameters:
        outputs = output_count(self.columns[-1].stop, self.pointer)
        return init_dense(rng, "head", features, outputs, initializer)

    def with_noise(self, parameters: Parameters, std: float, epsilon: float) -> Parameters:
        """The parameters of a policy that explores with this deviation, or with this chance."""
        raise NotImplementedError

    def extend(self, parameters: Parameters, trunk: Stack, inputs: Inputs) -> Stack:
        """Add the output layer."""
        layer, columns = dense_layer(parameters, "head", self.arithmetic), self.columns
        return with_output(trunk, layer, self.pointer, inputs, columns[1].stop, columns[-1].stop)

    def read(self, parameters: Parameters, outputs: Array, mask: Array | None) -> Distribution:
        """The distribution that the output layer's values stand for."""
        xp = namespace(outputs)
        mean_columns, std_columns, *branches = self.columns
        logits = tuple([outputs[:, columns] for columns in branches])
        if mask is not None:
            first = std_columns.stop
            allowed = (mask[:, span.start - first : span.stop - first] for span in branches)
            logits = tuple(map(xp.where, allowed, logits, [MASKED_LOGIT] * len(logits)))
        if not self.actions.continuous_size:
            return Distribution(None, None, logits)
        mean = outputs[:, mean_columns] if logits or self.learns_std_by_state else outputs
        if self.mean_limit is not None:
            mean = clip(mean, -self.mean_limit, self.mean_limit)
        if self.learns_std_by_state:
            return Distribution(mean, clip(outputs[:, std_columns], *LOG_STD_LIMITS), logits)
        log_std = parameters["log_std"]
        if log_std.shape != mean.shape:
            log_std = log_std + xp.zeros(mean.shape, dtype=np.float32)
        return Distribution(xp.tanh(mean) if self.squashes_mean else mean, log_std, logits)

    def sample(self, distribution: Distribution, noise: Array) -> Array:
        """[B, sample_size], from standard normal noise [B, noise_size]."""
        return self._squash(distribution.sample(noise))

    def mode(self, distribution: Distribution) -> Array:
        return self._squash(distribution.mode())

    def uniform_sample(self, distribution: Distribution, noise: Array) -> Array:
        """As `sample`, but uniform over all the actions that the mask allows."""
        size = self.actions.continuous_size
        parts = [to_uniform(noise[:, :size])] if size else []
        if distribution.logits:
            even = tuple(
                namespace(logits).where(logits <= MASKED_LOGIT, MASKED_LOGIT, np.float32(0))
                for logits in distribution.logits
            )
            parts.append(Distribution(None, None, even).sample(noise[:, size:]))
        return join(parts)

    def cloning_losses(self, distribution: Distribution, sample: Array) -> Array:
        """[B]: the squared error of each action's continuous part, and its choices' cross-entropy.

        The likelihood of a continuous action would shrink its deviation too, and end exploration.
        """
        size, losses = self.actions.continuous_size, namespace(sample).zeros(len(sample))
        if size:
            errors = (self.mode(distribution) - sample)[:, :size]
            losses += ((errors * self.actions.scale) ** 2).sum(axis=-1)
        if distribution.logits:
            choices = Distribution(None, None, distribution.logits)
            losses -= choices.log_probability(sample[:, size:])
        return losses

    def _squash(self, sample: Array) -> Array:
        return sample


class FreeStd(Head):
    """The deviation is a parameter."""

    def init(
        self, rng: np.random.Generator, features: int, initializer: Initializer, std: float
    ) -> Parameters:
        return self.with_noise(super().init(rng, features, initializer, std), std, 0.0)

    def with_noise(self, parameters: Parameters, std: float, epsilon: float) -> Parameters:
        size = self.actions.continuous_size
        return parameters | ({"log_std": np.full(size, math.log(std), np.float32)} if size else {})


class StateStd(Head):
    """The deviation is an output."""

    learns_std_by_state = True

    def init(
        self, rng: np.random.Generator, features: int, initializer: Initializer, std: float
    ) -> Parameters:
        parameters = super().init(rng, features, initializer, std)
        parameters["head.bias"][self.columns[1]] = math.log(std)
        return parameters

    def with_noise(self, parameters: Parameters, std: float, epsilon: float) -> Parameters:
        weight, bias = parameters["head.weight"].copy(), parameters["head.bias"].copy()
        weight[:, self.columns[1]], bias[self.columns[1]] = 0, math.log(std)
        return parameters | {"head.weight": weight, "head.bias": bias}


class Squashed(StateStd):
    """SAC's: each sample passes through tanh."""

    squashes_sample = True

    def _squash(self, sample: Array) -> Array:
        size = self.actions.continuous_size
        return join([namespace(sample).tanh(sample[:, :size]), sample[:, size:]])


class Bounded(Head):
    """TD3's: the mean passes through tanh. "log_std" is not learned, but is exploration's."""

    squashes_mean = is_deterministic = True

    def with_noise(self, parameters: Parameters, std: float, epsilon: float) -> Parameters:
        return parameters | {"log_std": np.full(1, math.log(std), np.float32)}


class Greedy(Head):
    """DQN's, for choices only. "epsilon" is the chance of a random one."""

    gives_q_values = is_deterministic = True

    def with_noise(self, parameters: Parameters, std: float, epsilon: float) -> Parameters:
        return parameters | {"epsilon": np.full(1, epsilon, np.float32)}

    def read(self, parameters: Parameters, outputs: Array, mask: Array | None) -> Distribution:
        """Without "epsilon", the logits are the masked Q-values."""
        found = super().read(parameters, outputs, mask)
        if (epsilon := parameters.get("epsilon")) is None:
            return found
        return Distribution(None, None, tuple([_epsilon_greedy(q, epsilon) for q in found.logits]))

    def cloning_losses(self, distribution: Distribution, sample: Array) -> Array:
        """The large-margin loss of Hester et al. 2018, since Q is no probability."""
        xp = namespace(distribution.logits[0])
        losses = xp.zeros(len(sample))
        for column, q in enumerate(distribution.logits):
            is_shown = sample[:, column, None] == np.arange(q.shape[1])
            losses += (q + _MARGIN * ~is_shown).max(axis=1) - xp.where(is_shown, q, 0.0).sum(axis=1)
        return losses


HeadKind = Literal["free_std", "state_std", "squashed", "bounded", "greedy"]
# By the name that a saved policy has.
HEADS: dict[HeadKind, type[Head]] = {
    "free_std": FreeStd,
    "state_std": StateStd,
    "squashed": Squashed,
    "bounded": Bounded,
    "greedy": Greedy,
}


def without_epsilon(parameters: Parameters) -> Parameters:
    """With these, a greedy head gives its Q-values. Other heads are not affected."""
    return {name: array for name, array in parameters.items() if name != "epsilon"}


def _epsilon_greedy(values: Array, epsilon: Array) -> Array:
    """The logits of taking the best choice, or with the chance ε any allowed one, from masked Q."""
    xp, allowed = namespace(values), values > MASKED_LOGIT
    epsilon = xp.minimum(epsilon, LARGEST_EPSILON)
    is_best = values.argmax(axis=-1, keepdims=True) == np.arange(values.shape[-1])
    count = xp.maximum(allowed.sum(axis=-1, keepdims=True, dtype=np.float32), 1)
    chances = epsilon / count + (1 - epsilon) * is_best
    return xp.where(allowed, xp.log(chances + 1e-30), MASKED_LOGIT)
