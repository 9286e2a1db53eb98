"""The distribution over samples: independent Gaussians, and one categorical for each choice."""

import math
from typing import NamedTuple

import numpy as np

from canter.policy.arrays import Array, join, namespace

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Distribution(NamedTuple):
    """A batch of distributions. The methods give one row or one number for each."""

    mean: Array | None  # [B, continuous_size], or None without continuous actions.
    log_std: Array | None
    logits: tuple[Array, ...]  # One [B, count] for each discrete choice.

    def mode(self) -> Array:
        parts = [] if self.mean is None else [self.mean]
        return join(parts + [_index_of_largest(logits) for logits in self.logits])

    def sample(self, noise: Array) -> Array:
        """Turn standard normal noise [B, noise_size] into samples."""
        return self.perturbed(noise).mode()

    def perturbed(self, noise: Array) -> "Distribution":
        """The distribution whose mode is the sample that this noise gives."""
        mean, scores, start = self.mean, [], 0
        if mean is not None:
            start = mean.shape[-1]
            mean = mean + namespace(noise).exp(self.log_std) * noise[:, :start]
        for logits in self.logits:
            end = start + 2 * logits.shape[-1]
            scores.append(_with_gumbel(logits, noise[:, start:end]))
            start = end
        return Distribution(mean, self.log_std, tuple(scores))

    def log_probability(self, sample: Array) -> Array:
        return _total(self.log_probabilities(sample))

    def log_probabilities(self, sample: Array) -> list[Array]:
        """The log-probability of each continuous dimension and choice: [B, sample_size] in all."""
        xp = namespace(sample)
        terms, start = [], 0
        if self.mean is not None and self.log_std is not None:
            start = self.mean.shape[-1]
            standardized = (sample[:, :start] - self.mean) * xp.exp(-self.log_std)
            terms.append(-0.5 * standardized**2 - self.log_std - _HALF_LOG_TWO_PI)
        for column, logits in enumerate(self.logits, start):
            chosen = sample[:, column, None] == np.arange(logits.shape[-1], dtype=np.float32)
            terms.append(xp.where(chosen, log_softmax(logits), 0.0).sum(axis=-1, keepdims=True))
        return terms

    def entropy(self, average: bool = False) -> Array:
        """[B] entropies. `average` takes the mean over continuous dimensions, not their sum."""
        terms = []
        if self.log_std is not None:
            gaussian = self.log_std + 0.5 + _HALF_LOG_TWO_PI
            terms.append(gaussian / gaussian.shape[-1] if average else gaussian)
        for log_p in map(log_softmax, self.logits):
            terms.append(-namespace(log_p).exp(log_p) * log_p)
        return _total(terms)

    def kl_divergence(self, other: "Distribution") -> Array:
        """KL(self ‖ other), exactly."""
        terms = []
        if self.mean is not None and self.log_std is not None and other.log_std is not None:
            xp = namespace(self.mean)
            log_ratio = self.log_std - other.log_std
            shift = (self.mean - other.mean) * xp.exp(-other.log_std)
            terms.append(0.5 * (xp.expm1(2 * log_ratio) + shift**2) - log_ratio)
        for logits, other_logits in zip(self.logits, other.logits, strict=True):
            log_p = log_softmax(logits)
            terms.append(namespace(log_p).exp(log_p) * (log_p - log_softmax(other_logits)))
        return _total(terms)


def gumbel_max(logits: Array, noise: Array) -> Array:
    """Draw a choice [B, 1] from its logits [B, count] and standard normal noise [B, 2 × count].

    The Gumbel variable is -log((a² + b²) / 2) of two normals. So noise that persists over time
    makes choices persist too, and each single choice still has exactly its probability.
    """
    return _index_of_largest(_with_gumbel(logits, noise))


def _with_gumbel(logits: Array, noise: Array) -> Array:
    xp, count = namespace(noise), logits.shape[-1]
    squares = xp.square(noise)
    return logits - xp.log(squares[:, :count] + squares[:, count:] + 1e-30)


def log_softmax(logits: Array) -> Array:
    xp = namespace(logits)
    shifted = logits - xp.max(logits, axis=-1, keepdims=True)
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis=-1, keepdims=True))


def _index_of_largest(scores: Array) -> Array:
    return scores.argmax(axis=-1, keepdims=True).astype(np.float32)


def _total(terms: list[Array]) -> Array:
    return sum(term.sum(axis=-1) for term in terms)
