"""A policy with its weights, made ready to act on NumPy many times over.

Between two steps a simulator pushes Python out of the CPU's caches, and each call then costs about
a microsecond. So the commonest policies get a form with almost no calls but NumPy's.
"""

import numpy as np

from canter.policy.architecture import Architecture
from canter.policy.arrays import Parameters
from canter.policy.blocks.dense import ACTIVATIONS
from canter.policy.distributions import Distribution, gumbel_max
from canter.policy.masks import check_something_allowed
from canter.policy.observations import MEAN, NORMALIZED_LIMITS, SCALE
from canter.policy.spaces import Leaves


class Actor:
    """For any architecture."""

    def __init__(self, architecture: Architecture, weights: Parameters) -> None:
        self._architecture, self._weights = architecture, weights

    def predict(self, observation: Leaves) -> Distribution:
        architecture = self._architecture
        inputs = architecture.read(self._weights, observation)
        check_something_allowed(architecture.actions.branches, inputs.mask)
        return architecture.actor(self._weights, inputs)

    def sample(self, distribution: Distribution, noise: np.ndarray) -> np.ndarray:
        return self._architecture.sample(distribution, noise)


class _PlainActor(Actor):
    """For one array of numbers, read by plain dense layers."""

    def __init__(self, architecture: Architecture, weights: Parameters, rows: int) -> None:
        def for_each_row(vector: np.ndarray) -> np.ndarray:
            return vector[None].repeat(rows, axis=0)  # Broadcasting would double an operation.

        vectors = {name: for_each_row(each) for name, each in weights.items() if each.ndim == 1}
        super().__init__(architecture, own := weights | vectors)
        self._shape = rows, architecture.observations.number_count
        self._statistics = (own[MEAN], own[SCALE]) if architecture.normalize_observations else None
        self._limits = [np.full(self._shape, limit) for limit in NORMALIZED_LIMITS]
        names = (f"trunk.{index}" for index in range(len(architecture.hidden)))
        self._layers = [(own[f"{name}.weight"], own[f"{name}.bias"]) for name in names]
        activation = architecture.activation
        self._activate = np.tanh if activation == "tanh" else ACTIVATIONS[activation]

    def predict(self, observation: Leaves) -> Distribution:
        if len(observation) > 1:  # A mask has come with it.
            return super().predict(observation)
        values = observation[0].reshape(self._shape)
        if self._statistics:
            (mean, scale), (low, high) = self._statistics, self._limits
            values = np.minimum(np.maximum((values - mean) * scale, low), high)
        for weight, bias in self._layers:
            values = self._activate(values.dot(weight) + bias)
        return self._head(values)

    def _head(self, features: np.ndarray) -> Distribution:
        return self._architecture.distribution(self._weights, features, None)


class _PlainGaussianActor(_PlainActor):
    """For continuous actions alone, whose deviation is a parameter."""

    def __init__(self, architecture: Architecture, weights: Parameters, rows: int) -> None:
        super().__init__(architecture, weights, rows)
        self._weight, self._bias = self._weights["head.weight"], self._weights["head.bias"]
        self._log_std = self._weights["log_std"]
        self._std = np.exp(self._log_std)

    def sample(self, distribution: Distribution, noise: np.ndarray) -> np.ndarray:
        return distribution.mean + self._std * noise

    def _head(self, features: np.ndarray) -> Distribution:
        return Distribution(features.dot(self._weight) + self._bias, self._log_std, ())


class _PlainChoiceActor(_PlainActor):
    """For one discrete choice alone."""

    def __init__(self, architecture: Architecture, weights: Parameters, rows: int) -> None:
        super().__init__(architecture, weights, rows)
        self._weight, self._bias = self._weights["head.weight"], self._weights["head.bias"]

    def sample(self, distribution: Distribution, noise: np.ndarray) -> np.ndarray:
        return gumbel_max(distribution.logits[0], noise)

    def _head(self, features: np.ndarray) -> Distribution:
        return Distribution(None, None, (features.dot(self._weight) + self._bias,))


def actor_for(architecture: Architecture, weights: Parameters, rows: int) -> Actor:
    """The quickest that can play batches of exactly `rows` observations."""
    reader, actions = architecture.observations, architecture.actions
    is_plain = len(reader.leaves) == len(reader.number_parts) == 1 and not (
        reader.leaves[0].stored_dtype != "float32"
        or reader.mask_parts
        or architecture.encoder
        or architecture.layer_norm
        or architecture.goal_columns
    )
    if not is_plain:
        return Actor(architecture, weights)
    if architecture.head == "free_std" and not actions.branches:
        return _PlainGaussianActor(architecture, weights, rows)
    if len(actions.branches) == 1 and not actions.continuous_size:
        return _PlainChoiceActor(architecture, weights, rows)
    return _PlainActor(architecture, weights, rows)
