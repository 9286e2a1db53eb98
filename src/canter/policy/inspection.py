"""A policy's distribution in the environment's terms, for `Policy.probabilities`."""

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


def described(architecture: Architecture, distribution: Distribution) -> Any:
    """The distribution of a batch of one, nested as the action is."""
    chances = (np.exp(log_softmax(logits[0].astype(np.float64))) for logits in distribution.logits)
    parts: list[Any] = []
    for decoding in architecture.actions.decodings:
        if decoding.leaf.kind == "box":
            parts.append(_gaussian(decoding, distribution, architecture.output.squashes_sample))
        else:
            own = [next(chances) for _ in range(decoding.leaf.size)]
            parts.append(own if decoding.leaf.shape else own[0])
    return assemble(architecture.action_space, iter(parts))


def _gaussian(decoding: Decoding, distribution: Any, is_squashed: bool) -> Gaussian:
    leaf, columns, scale, offset, low, high = decoding
    mean, std = distribution.mean[0, columns], np.exp(distribution.log_std[0, columns])
    if is_squashed:  # tanh of a Gaussian has no closed form, so integrate over its density.
        points = np.linspace(-6, 6, 601)[:, None]
        density = np.exp(-0.5 * points**2) / np.exp(-0.5 * points**2).sum()
        samples = np.tanh(mean + std * points)
        variance = (density * (samples - (density * samples).sum(axis=0)) ** 2).sum(axis=0)
        mean, std = np.tanh(mean), np.sqrt(variance)
    if scale is not None:
        mean, std = mean * scale, std * scale
    mean = np.clip(mean if offset is None else mean + offset, low, high)
    return Gaussian(mean.reshape(leaf.shape), std.astype(mean.dtype).reshape(leaf.shape))
