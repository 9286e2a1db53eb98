"""The description that is saved with a policy, and the networks that are built from it."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from canter.native import library
from canter.native.matmul import MatmulBackend
from canter.policy.actions import ActionWriter
from canter.policy.arrays import Array, Parameters, join
from canter.policy.blocks.base import Encoder, Initializer, Layer, Network
from canter.policy.blocks.dense import Activation, Dense, GoalDense, LayerNorm, SomeColumns, Vector
from canter.policy.blocks.entities import EntityEncoder
from canter.policy.blocks.images import ImageEncoder
from canter.policy.blocks.recurrent import Recurrent
from canter.policy.blocks.sets import SetEncoder
from canter.policy.blocks.stacks import Stack
from canter.policy.columns import Columns
from canter.policy.departures import NO_DEPARTURES, Departures
from canter.policy.distributions import Distribution
from canter.policy.heads import HEADS, Head, HeadKind
from canter.policy.masks import holds_mask, mask_size
from canter.policy.observations import MEAN, SCALE, Inputs, ObservationReader
from canter.policy.set_settings import SetSettings
from canter.policy.sets import SetLayout
from canter.policy.spaces import Leaves, Space, field_name, space_from_data, without
from canter.policy.wording import readings_of

if TYPE_CHECKING:
    from canter.policy.blocks.custom import CustomEncoder

Teams: TypeAlias = tuple[tuple[str, tuple[str, ...]], ...]  # Each team's name, and its agents'.


@dataclass(frozen=True)
class Architecture:
    """All about a policy except its weights, a dict that also holds observation statistics."""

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
    # A saved policy may lack the fields below, so a change to their defaults needs a migration.
    unity_package: str | None = None  # The ML-Agents version of the game that it learned in.
    instruction_set: str | None = None  # Of the kernels that compute it. None for no kernels.
    bfloat16: bool = False  # Whether it learns with products in bfloat16.
    critic_hidden: tuple[int, ...] | None = None  # None for the same as `hidden`.
    critic_observations: tuple[str, ...] = ()  # The keys of a Dict that only the critic reads.
    reads_everything: bool = False  # Whether its networks are a critic's, and read those keys too.
    memory: str | None = None  # The kind of recurrent cell.
    memory_size: int = 64
    critic_kind: str = "none"  # Which of `policy/critics.py` gives its values.
    teams: Teams = ()  # Of the game that it learned in, unless the agents' names gave them.
    encoder: "CustomEncoder | None" = None
    entities: tuple[str, ...] | None = None
    presence: tuple[str, ...] = ()
    pointer: str = "auto"
    action_repeat: int = 1
    columns: Columns | None = None  # Of the logs that it learned from, if they gave its spaces.
    departures: Departures = NO_DEPARTURES  # Of a policy that another library trained.

    @property
    def arithmetic(self) -> MatmulBackend:
        return MatmulBackend(self.instruction_set, self.bfloat16)

    @property
    def output_arithmetic(self) -> MatmulBackend:
        """For the last layer of a policy or a critic, which is always in float32."""
        return MatmulBackend(self.instruction_set)

    @property
    def has_kernels(self) -> bool:
        return self.instruction_set is not None

    def for_acting(self) -> "Architecture":
        """Acting is in float32, with kernels that the present machine has."""
        usable = self.instruction_set and library.nearest_supported(self.instruction_set)
        if usable == self.instruction_set and not self.bfloat16:
            return self
        return replace(self, instruction_set=usable, bfloat16=False)

    def without_kernels(self) -> "Architecture":
        return replace(self, instruction_set=None, bfloat16=False)

    @cached_property
    def observations(self) -> ObservationReader:
        return ObservationReader(
            self.observation_space,
            self.normalize_observations,
            self.frame_stack,
            self.image_layout,
            self.departures.finds_mask and holds_mask(self.observation_space, self.action_space),
            self.critic_observations,
            self.departures,
            self.set_layout,
        )

    @cached_property
    def set_layout(self) -> SetLayout:
        return SetSettings.of(self).layout(self.observation_space, self.action_space)

    @property
    def sets_of_any_size(self) -> SetSettings:
        return SetSettings.of(self)._replace(pointer=self.set_layout.pointer_setting)

    def resized(self, rows: Sequence[int], pointed: int | None = None) -> "Architecture":
        """The same policy, for sets with so many rows. Its weights serve for any. `pointed` is how
        many rows a pointer reaches, if not all."""
        layout = self.set_layout
        if pointed is None and layout.pointer:
            pointed = rows[layout.pointer.target]
        seen, done = layout.resized(self.observation_space, self.action_space, rows, pointed)
        if (seen, done) == (self.observation_space, self.action_space):
            return self
        return replace(
            self, observation_space=seen, action_space=done, pointer=layout.pointer_setting
        )

    @cached_property
    def deployed(self) -> "Architecture":
        """The actor alone, which takes observations without the keys that only the critic reads."""
        if not self.critic_observations:
            return self
        space = without(self.observation_space, self.critic_observations)
        return replace(self, observation_space=space, critic_observations=())

    def deployed_weights(self, weights: Parameters) -> Parameters:
        """The weights for `deployed`, which has statistics for fewer numbers."""
        reader = self.observations
        if not reader.critic_leaves or MEAN not in weights:
            return weights
        columns = reader.actor_columns[reader.actor_columns < reader.number_count]
        return weights | {name: weights[name][columns] for name in (MEAN, SCALE)}

    @cached_property
    def critic(self) -> "Architecture":
        """The architecture whose `network` is a critic's."""
        hidden = self.hidden if self.critic_hidden is None else self.critic_hidden
        if hidden == self.hidden and not self.critic_observations and not self.memory:
            return self
        return replace(self, hidden=hidden, reads_everything=True)

    @cached_property
    def actions(self) -> ActionWriter:
        return ActionWriter(self.action_space, self.action_scale, self.departures.scales_actions)

    @cached_property
    def output(self) -> Head:
        return HEADS[self.head](
            self.actions,
            self.output_arithmetic,
            self.departures.mean_limit,
            self.set_layout.pointer,
        )

    @cached_property
    def trunk(self) -> Network:
        """The policy's network, without its head."""
        return self.network("trunk")

    @cached_property
    def recurrent(self) -> Recurrent | None:
        """The trunk's memory."""
        first = self.trunk.encoders[0]
        return first if isinstance(first, Recurrent) else None

    @cached_property
    def recurrent_size(self) -> int:
        """The floats in an agent's recurrent state, without the critic's."""
        return self.memory_size + self.last_action_size if self.memory else 0

    @property
    def last_action_size(self) -> int:
        # In a Unity game, memory_size is all that an agent keeps.
        if self.plays_unity or not self.departures.remembers_action:
            return 0
        if self.set_layout.pointer:  # A row's number means nothing, once the rows have moved.
            return 0
        return self.actions.continuous_size + sum(self.actions.branches)

    def recurrent_state(self, cells: Array, sample: Array) -> Array:
        """The state after a step, from the cell's state and the sample that was acted on."""
        return join([cells, *self.actions.features(sample)]) if self.last_action_size else cells

    def network(self, name: str, extra_size: int = 0, encoders_name: str = "") -> Network:
        """Encoders and hidden layers. `extra_size` is for more inputs, as a critic's action.

        Networks that have the same `encoders_name` share their encoders' weights.
        """
        if self.critic_observations and not self.reads_everything:
            deployed = self.deployed.network(name, extra_size)
            return replace(deployed, encoders=tuple(map(self._picking, deployed.encoders)))
        encoders = tuple(self._encoders(encoders_name or name))
        if self.memory:
            encoders = (self._remembering(encoders_name or name, encoders),)
        encoded = sum(encoder.size for encoder in encoders)
        layers = tuple(self._layers(name, encoded, extra_size))
        return Network(encoders, layers, layers[-1].size if layers else encoded + extra_size)

    def _picking(self, deployed: Encoder) -> Encoder:
        """An encoder of `deployed`, changed to pick its columns from all that the critic reads."""
        if isinstance(deployed, Recurrent):
            return replace(deployed, encoders=tuple(map(self._picking, deployed.encoders)))
        columns = tuple(self.observations.actor_columns.tolist())
        return SomeColumns(columns, len(columns)) if isinstance(deployed, Vector) else deployed

    def _remembering(self, name: str, encoders: tuple[Encoder, ...]) -> Recurrent:
        assert self.memory
        return Recurrent(
            f"{name}.memory",
            self.memory,
            self.memory_size,
            self.last_action_size,
            encoders,
            self.activation,
            is_critic=self.reads_everything,
            emphasized=encoders[0].size if self.encoder else self.observations.vector_size,
            arithmetic=self.arithmetic,
            departures=self.departures,
        )

    def _encoders(self, name: str) -> Iterator[Encoder]:
        reader = self.observations
        if self.encoder:
            yield self.encoder.named(f"{name}.encoder")
            return
        if reader.vector_size:
            yield Vector(reader.vector_size)
        width = self.hidden[0] if self.hidden else 0
        is_limited = reader.normalize and self.departures.limits_pixels
        options = is_limited, self.image_encoder, width, self.arithmetic, self.departures
        for number, image in enumerate(reader.images):
            yield ImageEncoder(f"{name}.{image.name}", image, number, *options)
        for number, index in enumerate(reader.entity_sets):
            shape = reader.leaves[index].shape
            yield EntityEncoder(f"{name}.entities{number}", number, shape, self.arithmetic)
        if reader.layout.sets:
            sizes = reader.set_columns, reader.vector_size
            yield SetEncoder(f"{name}.sets", reader.layout, *sizes, self.arithmetic)

    def _layers(self, name: str, encoded: int, extra_size: int) -> Iterator[Layer]:
        reader, widths = self.observations, (encoded + extra_size, *self.hidden)
        has_images = reader.images and not self.encoder
        has_goals = reader.goal_columns and self.goal_conditioning and not self.encoder
        for index, (input_size, size) in enumerate(pairwise(widths)):
            prefix = f"{name}.{index}"
            emphasized: tuple[tuple[int, int], ...] = ()
            if has_images and index == 0:  # The few plain numbers, beside hundreds of features.
                emphasized = (0, reader.vector_size), (encoded, input_size)
            plain = prefix, input_size, size, emphasized, self.arithmetic
            if has_goals and index == len(self.hidden) - 1:
                yield GoalDense(*plain, goal_columns=reader.goal_columns)
            else:
                yield Dense(*plain)
            if self.layer_norm:
                yield LayerNorm(prefix, size)
            yield Activation(self.activation, size)

    @property
    def unread_keys(self) -> tuple[str, ...]:
        """The keys of the environment's observations that acting does not need."""
        return *getattr(self.observation_space, "ignored", ()), *self.critic_observations

    @property
    def plays_unity(self) -> bool:
        return any(leaf.sensor for leaf in self.observations.leaves)

    @property
    def requires_mask(self) -> bool:
        """A Unity game has masks whether or not it ever uses them, so there they are optional."""
        return self.separate_mask and not self.plays_unity

    def readings(self) -> dict[str, str]:
        """How each part of the observation is read, in words."""
        if self.encoder:
            return {field_name(()): "your own encoder reads it"}
        return readings_of(self.observations)

    def with_encoder(self, encoder: Any) -> "Architecture":
        if encoder is None:
            return self
        from canter.policy.blocks.custom import CustomEncoder

        return replace(self, encoder=CustomEncoder(encoder, self.observations.stacked_space))

    def blank_observation(self, *shape: int) -> Leaves:
        """Zeros in the form in which observations are stored, with these leading axes."""
        leaves = [
            np.zeros((*shape, *leaf.shape), leaf.stored_dtype) for leaf in self.observations.leaves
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
        """The policy's initial parameters. `std` is the initial deviation of continuous samples."""
        trunk = self.trunk.init(rng, for_trunk)
        return trunk | self.output.init(rng, self.trunk.size, for_head, std)

    def read(
        self, weights: Parameters, observation: Leaves, recurrent_state: Array | None = None
    ) -> Inputs:
        if self.encoder:
            inputs = self.observations.read_leaves(weights, observation)
        else:
            inputs = self.observations.read(weights, observation)
        return inputs._replace(recurrent_state=recurrent_state) if self.memory else inputs

    def actor(self, parameters: Parameters, inputs: Inputs) -> Distribution:
        inputs = self.attending(self.trunk, parameters, inputs)
        stack = self.actor_stack(parameters, self.trunk.encode(parameters, inputs), inputs)
        return self.output.read(parameters, stack.output(), inputs.mask)

    def attending(self, network: Network, parameters: Parameters, inputs: Inputs) -> Inputs:
        """The inputs with this network's attention over the sets worked out, since its encoder and
        its pointer both need that."""
        if self.set_layout.pointer is None:
            return inputs
        first = network.encoders[0]
        encoder = (first.encoders if isinstance(first, Recurrent) else network.encoders)[-1]
        assert isinstance(encoder, SetEncoder)
        return inputs._replace(attended=encoder.attend(parameters, inputs))

    def actor_stack(self, parameters: Parameters, encoded: Array, inputs: Inputs) -> Stack:
        """The policy's hidden layers and its output layer, for what its encoders gave."""
        return self.output.extend(parameters, self.trunk.stack(parameters, encoded, inputs), inputs)

    def advance(self, parameters: Parameters, inputs: Inputs) -> tuple[Distribution, Array]:
        """`actor` for a policy with memory. It also returns the cell's state after each row."""
        assert self.recurrent
        inputs = self.attending(self.trunk, parameters, inputs)
        encoded, cells = self.recurrent.advance(parameters, inputs)
        outputs = self.actor_stack(parameters, encoded, inputs).output()
        return self.output.read(parameters, outputs, inputs.mask), cells

    def predict(
        self, weights: Parameters, observation: Leaves, recurrent_state: Array | None = None
    ) -> Distribution:
        """The policy's distribution for a batch of raw observations."""
        return self.actor(weights, self.read(weights, observation, recurrent_state))

    def to_data(self) -> dict[str, Any]:
        """The architecture as JSON data. Of a user's encoder, only its presence is saved."""
        return {field.name: getattr(self, field.name) for field in fields(self)} | {
            "observation_space": asdict(self.observation_space),
            "action_space": asdict(self.action_space),
            "encoder": self.encoder is not None,
            "departures": self.departures.to_data(),
            "columns": self.columns and asdict(self.columns),
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Architecture":
        rebuilt: dict[str, Any] = {
            "observation_space": space_from_data(data["observation_space"]),
            "action_space": space_from_data(data["action_space"]),
            "teams": tuple((name, tuple(members)) for name, members in data.get("teams", ())),
            "encoder": None,
            "departures": Departures.from_data(data.get("departures")),
            "columns": Columns.from_data(data["columns"]) if data.get("columns") else None,
        }
        tuples: dict[str, Any] = {
            name: tuple(value) for name, value in data.items() if isinstance(value, list)
        }
        return cls(**data | tuples | rebuilt)
