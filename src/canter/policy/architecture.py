"""The description of a policy that is saved with it, and the networks that follow from that."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from canter.policy.actions import ActionWriter
from canter.policy.arrays import Parameters
from canter.policy.blocks.base import Encoder, Initializer, Layer, Network
from canter.policy.blocks.dense import (
    Activation,
    Dense,
    GoalDense,
    LayerNorm,
    Vector,
)
from canter.policy.blocks.entities import EntityEncoder
from canter.policy.blocks.images import ImageEncoder
from canter.policy.distributions import Distribution
from canter.policy.heads import Head, HeadKind
from canter.policy.masks import holds_mask, mask_size
from canter.policy.observations import Inputs, ObservationReader
from canter.policy.spaces import Leaves, Space, field_name, space_from_data, space_to_data, walk

if TYPE_CHECKING:
    from canter.policy.blocks.custom import CustomEncoder


@dataclass(frozen=True)
class Architecture:
    """Weights are kept apart, as a dict that also holds the observation statistics."""

    observation_space: Space
    action_space: Space
    hidden: tuple[int, ...]
    activation: str
    normalize_observations: bool
    head: HeadKind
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
            self.image_detection,
        )

    @cached_property
    def actions(self) -> ActionWriter:
        return ActionWriter(self.action_space, self.action_scale)

    @cached_property
    def output(self) -> Head:
        return Head(self.head, self.actions)

    @cached_property
    def trunk(self) -> Network:
        """The policy's own network, up to its head."""
        return self.network("trunk")

    def network(self, name: str, extra_size: int = 0) -> Network:
        """Encoders and hidden layers for the policy, or for a critic that reads more numbers."""
        encoders = tuple(self._encoders(name))
        encoded = sum(encoder.size for encoder in encoders)
        layers = tuple(self._layers(name, encoded, extra_size))
        return Network(encoders, layers, layers[-1].size if layers else encoded + extra_size)

    def _encoders(self, name: str) -> Iterator[Encoder]:
        reader = self.observations
        if self.encoder:
            yield self.encoder.named(f"{name}.encoder")
            return
        if reader.vector_size:
            yield Vector(reader.vector_size)
        options = reader.normalize, self.image_encoder, self.hidden[0] if self.hidden else 0
        for number, image in enumerate(reader.images):
            yield ImageEncoder(f"{name}.{image.name}", image, number, *options)
        for number, index in enumerate(reader.entity_sets):
            yield EntityEncoder(f"{name}.entities{number}", number, reader.leaves[index].shape)

    def _layers(self, name: str, encoded: int, extra_size: int) -> Iterator[Layer]:
        reader, widths = self.observations, (encoded + extra_size, *self.hidden)
        has_images = reader.images and not self.encoder
        has_goals = reader.goal_columns and self.goal_conditioning and not self.encoder
        for index, (input_size, size) in enumerate(pairwise(widths)):
            own = f"{name}.{index}"
            emphasized: tuple[tuple[int, int], ...] = ()
            if has_images and index == 0:  # The few plain numbers, beside hundreds of features.
                emphasized = (0, reader.vector_size), (encoded, input_size)
            if has_goals and index == len(self.hidden) - 1:
                yield GoalDense(own, input_size, size, emphasized, reader.goal_columns)
            else:
                yield Dense(own, input_size, size, emphasized)
            if self.layer_norm:
                yield LayerNorm(own, size)
            yield Activation(self.activation, size)

    @property
    def plays_unity(self) -> bool:
        return any(leaf.sensor for leaf in self.observations.leaves)

    def readings(self) -> dict[str, str]:
        """How each part of the observation is read, in words."""
        if self.encoder:
            return {field_name(()): "your own encoder reads it"}
        paths = enumerate(path for path, _ in walk(self.observation_space))
        return {field_name(path): self.observations.reading(index) for index, path in paths}

    def with_encoder(self, encoder: Any) -> "Architecture":
        if encoder is None:
            return self
        from canter.policy.blocks.custom import CustomEncoder

        return replace(self, encoder=CustomEncoder(encoder, self.observations.stacked_space))

    def blank_observation(self, *shape: int) -> Leaves:
        """Zeros in the form in which observations are stored, with these leading axes."""
        leaves = [
            np.zeros((*shape, *own.shape), own.stored_dtype) for own in self.observations.leaves
        ]
        if self.separate_mask:
            leaves.append(np.zeros((*shape, mask_size(self.action_space)), bool))
        return tuple(leaves)

    def init(
        self,
        rng: np.random.Generator,
        for_trunk: Initializer,
        for_head: Initializer,
        std: float = 1.0,
    ) -> Parameters:
        """The policy's first parameters. `std` is that of its continuous samples."""
        trunk = self.trunk.init(rng, for_trunk)
        return trunk | self.output.init(rng, self.trunk.size, for_head, std)

    def read(self, weights: Parameters, observation: Leaves) -> Inputs:
        if self.encoder:
            return self.observations.read_leaves(weights, observation)
        return self.observations.read(weights, observation)

    def actor(self, parameters: Parameters, inputs: Inputs) -> Distribution:
        return self.output.distribution(
            parameters, self.trunk.apply(parameters, inputs), inputs.mask
        )

    def predict(self, weights: Parameters, observation: Leaves) -> Distribution:
        """The whole way from a batch of raw observations."""
        return self.actor(weights, self.read(weights, observation))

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
