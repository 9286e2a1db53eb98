"""The end of a policy's network: from features to a distribution, and from that to samples."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Literal

import numpy as np

from canter.native.matmul import PLAIN, MatmulBackend
from canter.policy.actions import ActionWriter
from canter.policy.arrays import Array, Parameters, clip, join, namespace
from canter.policy.blocks.base import Initializer
from canter.policy.blocks.dense import dense, init_dense
from canter.policy.distributions import Distribution
from canter.policy.masks import MASKED_LOGIT
from canter.policy.noise import to_uniform

LOG_STD_LIMITS = (-10.0, 2.0)

# How continuous actions are drawn. Discrete ones are categorical under the first four kinds.
# free_std:  Gaussians whose deviation is a parameter.
# state_std: Gaussians whose deviation is an output.
# squashed:  as state_std, with tanh applied to the sample.
# bounded:   tanh applied to the mean; "log_std" is not learned: it is the exploration noise.
# greedy:    choices only. The outputs are Q-values, and "epsilon" is the chance of a random one.
HeadKind = Literal["free_std", "state_std", "squashed", "bounded", "greedy"]
LARGEST_EPSILON = np.float32(0.9999)  # So that the best choice is always the likeliest.


@dataclass(frozen=True)
class Head:
    kind: HeadKind
    actions: ActionWriter
    arithmetic: MatmulBackend = PLAIN

    @property
    def noise_size(self) -> int:
        """How many standard normal numbers a sample takes."""
        return self.actions.continuous_size + 2 * sum(self.actions.branches)

    @property
    def is_deterministic(self) -> bool:
        """Whether the policy itself has no randomness, and its noise is only for exploring."""
        return self.kind in ("bounded", "greedy")

    @property
    def uses_tanh(self) -> bool:
        """Whether the likeliest continuous action passes through tanh."""
        return self.kind in ("bounded", "squashed")

    @cached_property
    def learns_std_by_state(self) -> bool:
        return self.kind in ("state_std", "squashed")

    @cached_property
    def columns(self) -> list[slice]:
        """Where the output layer has the means, the log deviations and each choice's logits."""
        means = self.actions.continuous_size
        sizes = [means, means if self.learns_std_by_state else 0, *self.actions.branches]
        return [slice(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]

    def init(
        self, rng: np.random.Generator, features: int, initializer: Initializer, std: float
    ) -> Parameters:
        parameters = init_dense(rng, "head", features, self.columns[-1].stop, initializer)
        if self.learns_std_by_state:
            parameters["head.bias"][self.columns[1]] = math.log(std)
        elif self.kind == "free_std" and self.actions.continuous_size:
            parameters["log_std"] = np.full(self.actions.continuous_size, math.log(std), np.float32)
        return parameters

    def distribution(
        self, parameters: Parameters, features: Array, mask: Array | None
    ) -> Distribution:
        return self.read(parameters, dense(parameters, "head", features, self.arithmetic), mask)

    def read(self, parameters: Parameters, outputs: Array, mask: Array | None) -> Distribution:
        """The distribution that the output layer's values stand for. A greedy head that is given
        no "epsilon" returns its masked Q-values as the logits."""
        xp = namespace(outputs)
        mean_columns, std_columns, *branches = self.columns
        logits = tuple([outputs[:, columns] for columns in branches])
        if mask is not None:
            first = std_columns.stop
            allowed = (mask[:, span.start - first : span.stop - first] for span in branches)
            logits = tuple(map(xp.where, allowed, logits, [MASKED_LOGIT] * len(logits)))
        if self.kind == "greedy" and "epsilon" in parameters:
            logits = tuple([_epsilon_greedy(values, parameters["epsilon"]) for values in logits])
        if not self.actions.continuous_size:
            return Distribution(None, None, logits)
        mean = outputs[:, mean_columns] if logits or self.learns_std_by_state else outputs
        if self.learns_std_by_state:
            return Distribution(mean, clip(outputs[:, std_columns], *LOG_STD_LIMITS), logits)
        log_std = parameters["log_std"]
        if log_std.shape != mean.shape:
            log_std = log_std + xp.zeros(mean.shape, dtype=np.float32)
        return Distribution(xp.tanh(mean) if self.kind == "bounded" else mean, log_std, logits)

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

    def _squash(self, sample: Array) -> Array:
        if self.kind != "squashed":
            return sample
        size = self.actions.continuous_size
        return join([namespace(sample).tanh(sample[:, :size]), sample[:, size:]])


def _epsilon_greedy(values: Array, epsilon: Array) -> Array:
    """The logits of taking the best choice, or with the chance ε any allowed one, from masked Q."""
    xp, allowed = namespace(values), values > MASKED_LOGIT
    epsilon = xp.minimum(epsilon, LARGEST_EPSILON)
    is_best = values.argmax(axis=-1, keepdims=True) == np.arange(values.shape[-1])
    count = xp.maximum(allowed.sum(axis=-1, keepdims=True, dtype=np.float32), 1)
    chances = epsilon / count + (1 - epsilon) * is_best
    return xp.where(allowed, xp.log(chances + 1e-30), MASKED_LOGIT)
