"""A policy's network as data, with the functions that run it on NumPy or JAX."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal

import numpy as np

from canter.policy.actions import ActionWriter
from canter.policy.arrays import Array, Parameters, clip, join, namespace
from canter.policy.distributions import Distribution
from canter.policy.layers import Initializer, dense, init_dense, init_layers, layers
from canter.policy.noise import to_uniform
from canter.policy.observations import Inputs, ObservationReader
from canter.policy.spaces import Leaves, Space, space_from_data, space_to_data

LOG_STD_LIMITS = (-10.0, 2.0)


@dataclass(frozen=True)
class Architecture:
    """Weights are kept apart, as a dict that also holds the observation statistics."""

    observation_space: Space
    action_space: Space
    hidden: tuple[int, ...]
    activation: str
    normalize_observations: bool
    # free_std:  Gaussians whose deviation is a parameter.
    # state_std: Gaussians whose deviation is an output.
    # bounded:   a tanh output; "log_std" is not learned, and holds the exploration noise.
    head: Literal["free_std", "state_std", "bounded"]

    @cached_property
    def observations(self) -> ObservationReader:
        return ObservationReader(self.observation_space, self.normalize_observations)

    @cached_property
    def actions(self) -> ActionWriter:
        return ActionWriter(self.action_space)

    @property
    def noise_size(self) -> int:
        return self.actions.continuous_size + 2 * sum(self.actions.branches)

    @cached_property
    def output_columns(self) -> list[slice]:
        """Where the output layer has the means, the log deviations and each choice's logits."""
        continuous = self.actions.continuous_size
        sizes = [continuous, continuous if self.head == "state_std" else 0, *self.actions.branches]
        return [slice(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]

    def feature_size(self, extra_size: int = 0) -> int:
        return self.hidden[-1] if self.hidden else self.observations.vector_size + extra_size

    def init_trunk(
        self, rng: np.random.Generator, name: str, initializer: Initializer, extra_size: int = 0
    ) -> Parameters:
        """Hidden layers for the actor or a critic, which may read `extra_size` more numbers."""
        widths = (self.observations.vector_size + extra_size, *self.hidden)
        return init_layers(rng, name, widths, initializer)

    def trunk(
        self, parameters: Parameters, name: str, inputs: Inputs, extra: Array | None = None
    ) -> Array:
        vector = inputs.vector if extra is None else join([inputs.vector, extra])
        return layers(parameters, name, len(self.hidden), self.activation, vector)

    def init_head(
        self, rng: np.random.Generator, initializer: Initializer, std: float = 1.0
    ) -> Parameters:
        size = self.output_columns[-1].stop
        parameters = init_dense(rng, "head", self.feature_size(), size, initializer)
        if self.head == "state_std":
            parameters["head.bias"][self.output_columns[1]] = math.log(std)
        elif self.head == "free_std" and self.actions.continuous_size:
            parameters["log_std"] = np.full(self.actions.continuous_size, math.log(std), np.float32)
        return parameters

    def distribution(self, parameters: Parameters, features: Array) -> Distribution:
        outputs = dense(parameters, "head", features)
        mean_columns, std_columns, *branches = self.output_columns
        logits = tuple([outputs[:, columns] for columns in branches])
        if not self.actions.continuous_size:
            return Distribution(None, None, logits)
        xp = namespace(outputs)
        mean = outputs[:, mean_columns] if logits or self.head == "state_std" else outputs
        if self.head == "state_std":
            return Distribution(mean, clip(outputs[:, std_columns], *LOG_STD_LIMITS), logits)
        log_std = parameters["log_std"]
        if log_std.shape != mean.shape:
            log_std = log_std + xp.zeros(mean.shape, dtype=np.float32)
        return Distribution(xp.tanh(mean) if self.head == "bounded" else mean, log_std, logits)

    def predict(self, weights: Parameters, observation: Leaves) -> Distribution:
        """The whole way from a batch of raw observations."""
        inputs = self.observations.read(weights, observation)
        return self.distribution(weights, self.trunk(weights, "trunk", inputs))

    def sample(self, distribution: Distribution, noise: Array) -> Array:
        """[B, sample_size], from standard normal noise [B, noise_size]."""
        return distribution.sample(noise)

    def mode(self, distribution: Distribution) -> Array:
        return distribution.mode()

    def uniform_sample(self, noise: Array) -> Array:
        """As `sample`, for a policy that ignores its observations."""
        size = self.actions.continuous_size
        parts = [to_uniform(noise[:, :size])] if size else []
        if self.actions.branches:
            even = tuple(np.zeros((1, count), np.float32) for count in self.actions.branches)
            parts.append(Distribution(None, None, even).sample(noise[:, size:]))
        return join(parts)

    def to_data(self) -> dict[str, Any]:
        return {
            "observation_space": space_to_data(self.observation_space),
            "action_space": space_to_data(self.action_space),
            "hidden": list(self.hidden),
            "activation": self.activation,
            "normalize_observations": self.normalize_observations,
            "head": self.head,
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Architecture":
        rebuilt: dict[str, Any] = {
            "observation_space": space_from_data(data["observation_space"]),
            "action_space": space_from_data(data["action_space"]),
            "hidden": tuple(data["hidden"]),
        }
        return cls(**data | rebuilt)
