"""A policy's network as data, with the functions that run it on NumPy or JAX."""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from canter.policy.actions import ActionWriter
from canter.policy.arrays import Array, Parameters, clip, join, namespace
from canter.policy.blocks.dense import Initializer, dense, init_dense, init_layers, layers
from canter.policy.distributions import Distribution
from canter.policy.masks import MASKED_LOGIT, holds_mask, mask_size
from canter.policy.noise import to_uniform
from canter.policy.observations import Inputs, ObservationReader
from canter.policy.spaces import Leaves, Space, field_name, space_from_data, space_to_data, walk

if TYPE_CHECKING:
    from canter.policy.blocks.custom import CustomEncoder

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
    # squashed:  the same, with tanh applied to the sample.
    # bounded:   tanh applied to the mean; "log_std" is not learned: it is the exploration noise.
    head: Literal["free_std", "state_std", "squashed", "bounded"]
    frame_stack: int = 1
    image_layout: str = "auto"
    layer_norm: bool = False
    separate_mask: bool = False  # Whether a mask comes beside each observation.
    image_encoder: str = "auto"
    action_scale: float = 1.0
    goal_conditioning: bool = True
    # The default of each field from here on is what a policy saved without that field means.
    image_detection: str = "shape"
    unity_package: str | None = None  # The ML-Agents version of the game that it learned in.
    encoder: "CustomEncoder | None" = None

    @cached_property
    def observations(self) -> ObservationReader:
        return ObservationReader(
            self.observation_space,
            self.normalize_observations,
            self.frame_stack,
            self.image_layout,
            holds_mask(self.observation_space, self.action_space),
            self.image_encoder,
            self.hidden[0] if self.hidden else 0,
            self.image_detection,
        )

    @cached_property
    def actions(self) -> ActionWriter:
        return ActionWriter(self.action_space, self.action_scale)

    @cached_property
    def goal_columns(self) -> list[slice]:
        """Where the goal signals are, among the numbers that a trunk reads."""
        reader = self.observations
        if self.encoder or not (self.goal_conditioning and self.hidden):
            return []
        ends = accumulate(size for _, size in reader.number_parts)
        return [
            slice(end - size, end)
            for (index, size), end in zip(reader.number_parts, ends, strict=True)
            if reader.leaves[index].sensor == "goal"
        ]

    @property
    def plays_unity(self) -> bool:
        return any(leaf.sensor for leaf in self.observations.leaves)

    @property
    def noise_size(self) -> int:
        return self.actions.continuous_size + 2 * sum(self.actions.branches)

    @cached_property
    def learns_std_by_state(self) -> bool:
        return self.head in ("state_std", "squashed")

    @cached_property
    def output_columns(self) -> list[slice]:
        """Where the output layer has the means, the log deviations and each choice's logits."""
        continuous = self.actions.continuous_size
        sizes = [continuous, continuous * self.learns_std_by_state, *self.actions.branches]
        return [slice(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]

    @property
    def encoded_size(self) -> int:
        """Of all that comes before the hidden layers."""
        if self.encoder:
            return self.encoder.size
        reader = self.observations
        encoded = (reader.images, reader.entity_sets)
        return reader.vector_size + sum(part.feature_size for parts in encoded for part in parts)

    @property
    def dense_weights(self) -> int:
        """How many the dense layers of a trunk have."""
        images = self.observations.images
        total = sum(math.prod(image.layer_shapes()[-1]) * image.feature_size for image in images)
        return total + sum(
            left * right for left, right in pairwise((self.encoded_size, *self.hidden))
        )

    @property
    def multiplications(self) -> int:
        """Roughly, in one observation's way through a trunk."""
        total = self.dense_weights + sum(e.multiplications for e in self.observations.entity_sets)
        for image in self.observations.images:
            shapes = image.layer_shapes()
            for layer, (before, after) in zip(image.convolutions, pairwise(shapes), strict=True):
                total += layer.kernel**2 * before[2] * math.prod(after)
        return total

    def readings(self) -> dict[str, str]:
        """How each part of the observation is read, in words."""
        if self.encoder:
            return {field_name(()): "your own encoder reads it"}
        paths = enumerate(path for path, _ in walk(self.observation_space))
        return {field_name(path): self.observations.reading(index) for index, path in paths}

    def feature_size(self, extra_size: int = 0) -> int:
        return self.hidden[-1] if self.hidden else self.encoded_size + extra_size

    def with_encoder(self, encoder: Any) -> "Architecture":
        if encoder is None:
            return self
        from canter.policy.blocks.custom import CustomEncoder

        return replace(self, encoder=CustomEncoder(encoder, self.observations.stacked_space))

    def blank_observation(self, *shape: int) -> Leaves:
        """Zeros in the form in which observations are stored, with these leading axes."""
        leaves = self.observations.leaves
        mask = [np.zeros((*shape, mask_size(self.action_space)), bool)] * self.separate_mask
        return (*(np.zeros((*shape, *leaf.shape), leaf.stored_dtype) for leaf in leaves), *mask)

    def init_trunk(
        self, rng: np.random.Generator, name: str, initializer: Initializer, extra_size: int = 0
    ) -> Parameters:
        """Encoders and hidden layers for the actor, or for a critic that reads more numbers."""
        widths = (self.encoded_size + extra_size, *self.hidden)
        parameters = init_layers(rng, name, widths, initializer, self.layer_norm)
        if goal_size := sum(columns.stop - columns.start for columns in self.goal_columns):
            weights = [initializer(rng, *widths[-2:])[0] for _ in range(goal_size)]
            parameters[f"{name}.{len(self.hidden) - 1}.by_goal"] = np.vstack(
                weights, dtype=np.float32
            )
        if self.encoder:
            return parameters | self.encoder.init(rng, f"{name}.encoder")
        if self.observations.images and self.hidden:
            # A few numbers would be drowned out by hundreds of features, so they start as loud.
            first, vector_size = parameters[f"{name}.0.weight"], self.observations.vector_size
            for rows in (first[:vector_size], first[self.encoded_size :]):
                rows *= math.sqrt(len(first) / max(len(rows), 1))
        for image in self.observations.images:
            parameters |= image.init(rng, f"{name}.{image.name}", initializer)
        for entities in self.observations.entity_sets:
            parameters |= entities.init(rng, f"{name}.{entities.name}", initializer)
        return parameters

    def init_head(
        self, rng: np.random.Generator, initializer: Initializer, std: float = 1.0
    ) -> Parameters:
        size = self.output_columns[-1].stop
        parameters = init_dense(rng, "head", self.feature_size(), size, initializer)
        if self.learns_std_by_state:
            parameters["head.bias"][self.output_columns[1]] = math.log(std)
        elif self.head == "free_std" and self.actions.continuous_size:
            parameters["log_std"] = np.full(self.actions.continuous_size, math.log(std), np.float32)
        return parameters

    def read(self, weights: Parameters, observation: Leaves) -> Inputs:
        if self.encoder:
            return self.observations.read_leaves(weights, observation)
        return self.observations.read(weights, observation)

    def trunk(
        self, parameters: Parameters, name: str, inputs: Inputs, extra: Array | None = None
    ) -> Array:
        parts = [] if inputs.vector is None else [inputs.vector]
        if self.encoder:
            parts.append(self.encoder.encode(parameters, f"{name}.encoder", inputs.leaves))
        elif inputs.images:
            for image, pixels in zip(self.observations.images, inputs.images, strict=True):
                values = pixels.standardized(limited=self.normalize_observations)
                parts.append(image.encode(parameters, f"{name}.{image.name}", values))
        for entities, rows in zip(self.observations.entity_sets, inputs.entities, strict=False):
            parts.append(entities.encode(parameters, f"{name}.{entities.name}", rows))
        values = join(parts if extra is None else [*parts, extra])
        goal = join([values[:, each] for each in self.goal_columns]) if self.goal_columns else None
        depth = len(self.hidden)
        return layers(parameters, name, depth, self.activation, self.layer_norm, values, goal)

    def distribution(
        self, parameters: Parameters, features: Array, mask: Array | None
    ) -> Distribution:
        outputs = dense(parameters, "head", features)
        xp = namespace(outputs)
        mean_columns, std_columns, *branches = self.output_columns
        logits = tuple([outputs[:, columns] for columns in branches])
        if mask is not None:
            first = std_columns.stop
            allowed = (mask[:, each.start - first : each.stop - first] for each in branches)
            logits = tuple(map(xp.where, allowed, logits, [MASKED_LOGIT] * len(logits)))
        if not self.actions.continuous_size:
            return Distribution(None, None, logits)
        mean = outputs[:, mean_columns] if logits or self.learns_std_by_state else outputs
        if self.learns_std_by_state:
            return Distribution(mean, clip(outputs[:, std_columns], *LOG_STD_LIMITS), logits)
        log_std = parameters["log_std"]
        if log_std.shape != mean.shape:
            log_std = log_std + xp.zeros(mean.shape, dtype=np.float32)
        return Distribution(xp.tanh(mean) if self.head == "bounded" else mean, log_std, logits)

    def actor(self, parameters: Parameters, inputs: Inputs) -> Distribution:
        return self.distribution(parameters, self.trunk(parameters, "trunk", inputs), inputs.mask)

    def predict(self, weights: Parameters, observation: Leaves) -> Distribution:
        """The whole way from a batch of raw observations."""
        return self.actor(weights, self.read(weights, observation))

    def sample(self, distribution: Distribution, noise: Array) -> Array:
        """[B, sample_size], from standard normal noise [B, noise_size]."""
        return self._squash(distribution.sample(noise))

    def mode(self, distribution: Distribution) -> Array:
        return self._squash(distribution.mode())

    def uniform_sample(self, distribution: Distribution, noise: Array) -> Array:
        """As `sample`, for a policy that ignores all but the mask."""
        size = self.actions.continuous_size
        parts = [to_uniform(noise[:, :size])] if size else []
        if distribution.logits:
            even = tuple((logits <= MASKED_LOGIT) * MASKED_LOGIT for logits in distribution.logits)
            parts.append(Distribution(None, None, even).sample(noise[:, size:]))
        return join(parts)

    def _squash(self, sample: Array) -> Array:
        if self.head != "squashed":
            return sample
        size = self.actions.continuous_size
        return join([namespace(sample).tanh(sample[:, :size]), sample[:, size:]])

    def to_data(self) -> dict[str, Any]:
        """For JSON. A user's own encoder is code, so only its presence is noted."""
        return {field.name: getattr(self, field.name) for field in fields(self)} | {
            "observation_space": space_to_data(self.observation_space),
            "action_space": space_to_data(self.action_space),
            "encoder": self.encoder is not None,
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Architecture":
        rebuilt: dict[str, Any] = {
            "observation_space": space_from_data(data["observation_space"]),
            "action_space": space_from_data(data["action_space"]),
            "hidden": tuple(data["hidden"]),
            "encoder": None,
        }
        return cls(**data | rebuilt)
