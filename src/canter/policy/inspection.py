"""A policy's distribution in the environment's terms, for `Policy.probabilities`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from canter.policy.actions import Decoding
from canter.policy.architecture import Architecture
from canter.policy.distributions import Distribution, log_softmax
from canter.policy.spaces import assemble


class Gaussian(NamedTuple):
    """How a continuous action is sampled, in its own units and shape."""

    mean: np.ndarray  # The deterministic action.
    std: np.ndarray  # The standard deviation of samples, before they are clipped to the bounds.


# tanh of a Gaussian has no closed form, so its deviation is summed over these points.
NORMAL_POINTS = np.linspace(-6, 6, 241)[:, None]
NORMAL_SHARES = np.exp(-0.5 * NORMAL_POINTS**2) / np.exp(-0.5 * NORMAL_POINTS**2).sum()


def described(architecture: Architecture, distribution: Distribution) -> Any:
    """The distribution of a batch of one, nested as the action is."""
    return assemble(architecture.action_space, _parts(architecture, distribution, 0))


def probability_row(architecture: Architecture, distribution: Distribution, row: int) -> np.ndarray:
    """What `described` gives, for any row of the batch, as one flat array."""
    parts = _parts(architecture, distribution, row)
    pieces = ([part] if isinstance(part, np.ndarray) else part for part in parts)
    return np.concatenate([np.ravel(piece) for own in pieces for piece in own])


def _parts(architecture: Architecture, distribution: Distribution, row: int) -> Iterator[Any]:
    logits = (own[row].astype(np.float64) for own in distribution.logits)
    chances = (np.exp(log_softmax(own)) for own in logits)
    for decoding in architecture.actions.decodings:
        if decoding.leaf.kind == "box":
            yield _gaussian(decoding, distribution, row, architecture.output.squashes_sample)
        else:
            own = [next(chances) for _ in range(decoding.leaf.size)]
            yield own if decoding.leaf.shape else own[0]


def _gaussian(decoding: Decoding, distribution: Any, row: int, is_squashed: bool) -> Gaussian:
    leaf, columns, scale, offset, low, high = decoding
    mean, std = distribution.mean[row, columns], np.exp(distribution.log_std[row, columns])
    if is_squashed:
        samples = np.tanh(mean + std * NORMAL_POINTS)
        errors = samples - (NORMAL_SHARES * samples).sum(axis=0)
        variance = (NORMAL_SHARES * errors**2).sum(axis=0)
        mean, std = np.tanh(mean), np.sqrt(variance)
    if scale is not None:
        mean, std = mean * scale, std * scale
    mean = np.clip(mean if offset is None else mean + offset, low, high)
    return Gaussian(mean.reshape(leaf.shape), std.astype(mean.dtype).reshape(leaf.shape))
