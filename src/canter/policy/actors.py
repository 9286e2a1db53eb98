"""The act step: from observations and noise to samples.

`Actor` runs any policy, on NumPy or inside compiled JAX code. Between two steps a simulator pushes
Python out of the CPU's caches, and each call then costs about a microsecond. So the commonest
policies also have a quick form, which makes almost no calls but NumPy's, and gives the same bits.
"""

from typing import Any, NamedTuple

import numpy as np

from canter.policy.architecture import Architecture
from canter.policy.arrays import Array, Parameters, namespace
from canter.policy.blocks.dense import ACTIVATIONS, Activation, Dense, Vector
from canter.policy.distributions import Distribution, gumbel_max
from canter.policy.masks import check_something_allowed
from canter.policy.observations import MEAN, NORMALIZED_LIMITS, SCALE
from canter.policy.spaces import Leaves

_ON_NUMPY: dict[str, Any] = ACTIVATIONS | {"tanh": np.tanh}


class Decision(NamedTuple):
    observation: Leaves  # As the policy saw it, with its frames stacked.
    sample: Array
    distribution: Distribution


class Actor:
    def __init__(self, architecture: Architecture, weights: Parameters) -> None:
        self._architecture, self._head, self._weights = architecture, architecture.output, weights

    def act(self, observation: Leaves, noise: Array | None, warming_up: Array = False) -> Decision:
        """Sample actions: the likeliest if `noise` is None, and uniform during the warm-up."""
        distribution = self.predict(observation)
        if noise is None:
            sample = self._head.mode(distribution)
        elif warming_up is False:
            sample = self.sample(distribution, noise)
        else:  # Compiled code cannot know beforehand, so it draws both.
            usual = self.sample(distribution, noise)
            uniform = self._head.uniform_sample(distribution, noise)
            sample = namespace(noise).where(warming_up, uniform, usual)
        return Decision(observation, sample, distribution)

    def predict(self, observation: Leaves) -> Distribution:
        architecture = self._architecture
        inputs = architecture.read(self._weights, observation)
        if isinstance(inputs.mask, np.ndarray):
            check_something_allowed(architecture.actions.branches, inputs.mask)
        return architecture.actor(self._weights, inputs)

    def sample(self, distribution: Distribution, noise: Array) -> Array:
        return self._head.sample(distribution, noise)


class _QuickActor(Actor):
    """A faster actor for one array of numbers and a plain stack of dense layers."""

    def __init__(self, architecture: Architecture, weights: Parameters, rows: int) -> None:
        def for_each_row(vector: np.ndarray) -> np.ndarray:
            return vector[None].repeat(rows, axis=0)  # Broadcasting would double an operation.

        vectors = {name: for_each_row(array) for name, array in weights.items() if array.ndim == 1}
        super().__init__(architecture, tiled := weights | vectors)
        reader = architecture.observations
        self._shape = rows, reader.number_count
        self._statistics = (tiled[MEAN], tiled[SCALE]) if reader.normalize else None
        self._limits = [np.full(self._shape, limit) for limit in NORMALIZED_LIMITS]
        layers: Any = architecture.trunk.layers
        self._layers = [
            (tiled[f"{dense.name}.weight"], tiled[f"{dense.name}.bias"], _ON_NUMPY[after.function])
            for dense, after in zip(layers[::2], layers[1::2], strict=True)
        ]
        self._weight, self._bias = tiled["head.weight"], tiled["head.bias"]

    @staticmethod
    def can_run(architecture: Architecture) -> bool:
        """Whether the network has only plain dense blocks. Subclasses take the general path."""
        reader, trunk = architecture.observations, architecture.trunk
        kinds = [type(block) for block in (*trunk.encoders, *trunk.layers)]
        return (
            kinds == [Vector] + [Dense, Activation] * (len(trunk.layers) // 2)
            and [leaf.stored_dtype for leaf in reader.leaves] == [np.float32]
            and not reader.mask_parts
        )

    def predict(self, observation: Leaves) -> Distribution:
        if len(observation) > 1:  # A mask has come with it.
            return super().predict(observation)
        values = observation[0].reshape(self._shape)
        if self._statistics:
            (mean, scale), (low, high) = self._statistics, self._limits
            values = np.minimum(np.maximum((values - mean) * scale, low), high)
        for weight, bias, activate in self._layers:
            values = activate(values.dot(weight) + bias)
        return self._distribution(values)

    def _distribution(self, features: np.ndarray) -> Distribution:
        return self._head.distribution(self._weights, features, None)


class _QuickGaussianActor(_QuickActor):
    """For purely continuous actions whose standard deviation is a free parameter."""

    def __init__(self, architecture: Architecture, weights: Parameters, rows: int) -> None:
        super().__init__(architecture, weights, rows)
        self._log_std = self._weights["log_std"]
        self._std = np.exp(self._log_std)

    def sample(self, distribution: Distribution, noise: Array) -> Array:
        return distribution.mean + self._std * noise

    def _distribution(self, features: np.ndarray) -> Distribution:
        return Distribution(features.dot(self._weight) + self._bias, self._log_std, ())


class _QuickChoiceActor(_QuickActor):
    """For an action that is a single discrete choice."""

    def sample(self, distribution: Distribution, noise: Array) -> Array:
        return gumbel_max(distribution.logits[0], noise)

    def _distribution(self, features: np.ndarray) -> Distribution:
        return Distribution(None, None, (features.dot(self._weight) + self._bias,))


def actor_for(architecture: Architecture, weights: Parameters, rows: int) -> Actor:
    """The fastest actor for NumPy batches of exactly `rows` observations."""
    actions = architecture.actions
    if not _QuickActor.can_run(architecture):
        return Actor(architecture, weights)
    if architecture.head == "free_std" and not actions.branches:
        return _QuickGaussianActor(architecture, weights, rows)
    if (
        architecture.head in ("free_std", "squashed")
        and actions.sample_size == len(actions.branches) == 1
    ):
        return _QuickChoiceActor(architecture, weights, rows)
    return _QuickActor(architecture, weights, rows)
