"""From the leaves of raw observations to what a network reads.

An action mask travels with its observation: inside it, under the key "action_mask", or as one extra
leaf at the end. So whatever stores an observation stores its mask.
"""

import warnings
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from canter.policy.arrays import Array, Parameters, clip, join, namespace
from canter.policy.departures import NO_DEPARTURES, Departures
from canter.policy.images import SMALLEST_SIDE, Image, channels_come_last, looks_like_image
from canter.policy.masks import MASK_KEY
from canter.policy.memory import first_frames, stacked
from canter.policy.sets import NO_SETS, Rows, SetLayout
from canter.policy.spaces import Leaf, Leaves, Space, leaves_of, leaves_under, walk

NUMBERS = "observation"  # Names the statistics of plain numbers. Each image has another name.
MEAN, SCALE = f"{NUMBERS}.mean", f"{NUMBERS}.scale"
# In deviations. A feature that has been constant so far would otherwise be huge when it moves.
NORMALIZED_LIMITS = np.array(-10, np.float32), np.array(10, np.float32)
_IMAGES_FOR_STATISTICS = 64  # From each rollout.

# Standardising a huge observation gives infinity, which those limits put right. `np.errstate` would
# say so too, but costs time at every step.
warnings.filterwarnings(
    "ignore", "overflow", RuntimeWarning, r"canter\.policy\.(observ|actors|player)"
)


def set_name(place: int) -> str:
    """Names the statistics of a set."""
    return f"set{place}"


class Pixels(NamedTuple):
    """Images stay as they were stored, often bytes, until an encoder reads a minibatch of them."""

    values: Array  # [B, height, width, channels]
    mean: Array  # [B, channels]
    scale: Array

    def standardized(self, limited: bool) -> Array:
        # A whole row at a time: a loop over a few channels would not be vectorised.
        xp, (count, height, width, _) = namespace(self.values), self.values.shape
        rows = self.values.reshape(count, height, -1).astype(np.float32)
        mean, scale = (xp.tile(part, (1, width))[:, None] for part in (self.mean, self.scale))
        rows = (rows - mean) * scale
        return (clip(rows, *NORMALIZED_LIMITS) if limited else rows).reshape(self.values.shape)


class Sequences(NamedTuple):
    """The steps that led up to a batch. A network with memory runs through them as it learns."""

    steps: "Inputs"  # T steps of S sequences, as T × S rows, one step after another.
    restarts: Array  # [T, S]: true where a step starts from its own recurrent state.
    # [B]: the step that each row of the batch comes after. None if the rows are the last B steps.
    previous: Array | None = None


class Attended(NamedTuple):
    """What one network's `SetEncoder` made of a batch. Its output layer needs that too."""

    features: Array
    keys: Array  # [B, rows, width]: the embeddings of the rows that a pointer reaches.


class Inputs(NamedTuple):
    """A batch of observations, ready for a network."""

    vector: Array | None  # [B, vector_size]
    images: tuple[Pixels, ...] = ()
    mask: Array | None = None  # [B, values of all choices], true where allowed.
    leaves: Leaves = ()  # Replaces `vector` and `images` for a user's encoder.
    entities: tuple[Array, ...] = ()  # Each [B, most entities, numbers in each].
    recurrent_state: Array = None  # [B, size], from before the observation: blocks/recurrent.py.
    sequences: Sequences | None = None
    sets: tuple[Rows, ...] = ()
    attended: Attended | None = None


@dataclass(frozen=True)
class ObservationReader:
    """Numbers are flattened and normalised, choices become one-hot, and images stay images."""

    space: Space  # The space of one frame.
    normalize: bool
    frame_stack: int = 1
    image_layout: str = "auto"
    finds_mask: bool = False  # Whether "action_mask" in the space is a mask. It is a feature too.
    critic_keys: tuple[str, ...] = ()  # The keys of a Dict that the actor does not read.
    departures: Departures = NO_DEPARTURES
    layout: SetLayout = NO_SETS

    @cached_property
    def stacked_space(self) -> Space:
        return stacked(self.space, self.frame_stack)

    @cached_property
    def leaves(self) -> tuple[Leaf, ...]:
        return leaves_of(self.stacked_space)

    @cached_property
    def mask_parts(self) -> list[tuple[int, int]]:
        """The index and the size, in one frame, of each leaf that is part of the mask."""
        found = enumerate(walk(self.space)) if self.finds_mask else ()
        return [(index, leaf.size) for index, (path, leaf) in found if path[:1] == (MASK_KEY,)]

    @cached_property
    def critic_leaves(self) -> list[int]:
        """The indices of the leaves that the actor does not read."""
        return leaves_under(self.space, self.critic_keys)

    @cached_property
    def actor_columns(self) -> np.ndarray:
        """Which columns of the vector the actor reads. The plain numbers come first."""
        parts = [*self.number_parts, *((index, len(own)) for index, own, _ in self.one_hot_tables)]
        indices = [index for index, size in parts for _ in range(size)]
        return np.flatnonzero(~np.isin(indices, self.critic_leaves))

    @cached_property
    def images(self) -> tuple[Image, ...]:
        """The actor's come first, so they have the same names without the critic's."""
        images: list[Image] = []
        leaves = enumerate(leaves_of(self.space))
        for index, leaf in sorted(leaves, key=lambda pair: pair[0] in self.critic_leaves):
            if leaf.kind == "box" and index not in {*dict(self.mask_parts), *self.layout.indices}:
                last = self._channels_come_last(leaf)
                if last is not None:
                    name, shape = f"image{len(images)}", self.leaves[index].shape
                    images.append(Image(name, index, shape, last))
        return tuple(images)

    @cached_property
    def entity_sets(self) -> list[int]:
        """The indices of the leaves that are sets of entities."""
        return [index for index, leaf in enumerate(self.leaves) if leaf.sensor == "entities"]

    @cached_property
    def _by_row(self) -> set[int]:
        """The indices of the leaves that follow the rows of a set."""
        return self.layout.indices | set(dict(self.mask_parts) if self.layout.pointer else ())

    @cached_property
    def set_columns(self) -> tuple[int, ...]:
        """A pointer's part of a mask within the observation is one more column of its set."""
        masked = self.layout.pointer.target if self.layout.pointer and self.mask_parts else None
        return tuple(own.columns + (place == masked) for place, own in enumerate(self.layout.sets))

    @cached_property
    def number_parts(self) -> list[tuple[int, int]]:
        """The index and the size of each leaf of plain numbers."""
        encoded = {*(image.index for image in self.images), *self.entity_sets, *self._by_row}
        boxes = ((index, leaf) for index, leaf in enumerate(self.leaves) if leaf.kind == "box")
        return [(index, leaf.size) for index, leaf in boxes if leaf.size and index not in encoded]

    @cached_property
    def tables(self) -> list[int]:
        """The indices of the leaves that are read as plain numbers, though shaped like images."""
        frames = leaves_of(self.space)
        return [
            index
            for index, _ in self.number_parts
            if index not in dict(self.mask_parts)
            and frames[index].sensor is None
            and channels_come_last(frames[index].shape, "channels_last") is not None
        ]

    @cached_property
    def camera_bytes(self) -> list[int]:
        """Which of `number_parts` are a Unity camera's bytes. Its pixels are meant as 0 to 1."""
        leaves = (self.leaves[index] for index, _ in self.number_parts)
        return [place for place, leaf in enumerate(leaves) if leaf.sensor and leaf.dtype == "uint8"]

    @cached_property
    def one_hot_tables(self) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """For each leaf of choices: its index, and which element and value each feature marks."""
        tables = []
        for index, leaf in enumerate(self.leaves):
            if leaf.kind == "choice" and index not in self._by_row:
                columns = np.repeat(np.arange(leaf.size), leaf.counts)
                values = [np.arange(low, high + 1) for low, high in zip(*leaf.bounds, strict=True)]
                tables.append((index, columns, np.concatenate(values).astype(np.int32)))
        return tables

    @cached_property
    def number_count(self) -> int:
        return sum(size for _, size in self.number_parts)

    @cached_property
    def number_limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most that standardised numbers may be."""
        if self.departures.number_limits is None:
            return NORMALIZED_LIMITS
        limits = np.repeat(self.departures.number_limits, [size for _, size in self.number_parts])
        most = np.minimum(limits, np.finfo(np.float32).max).astype(np.float32)
        most = np.asarray(most[0]) if (most == most[0]).all() else most
        return np.asarray(-most), most

    @cached_property
    def blank_frame(self) -> Leaves:
        """What fills a stack at the start of an episode. Empty if its first frame does."""
        pairs = zip(leaves_of(self.space), self.departures.blank_frames, strict=False)
        return tuple(
            np.full(leaf.size, own).reshape(leaf.shape).astype(leaf.stored_dtype)
            for leaf, own in pairs
        )

    def first_frames(self, observation: Leaves) -> Leaves:
        """The stacks at the start of an episode."""
        return first_frames(self.frame_stack, observation, self.blank_frame)

    @cached_property
    def goal_columns(self) -> tuple[slice, ...]:
        """Where a Unity game's goal signals are in the vector."""
        ends = accumulate(size for _, size in self.number_parts)
        return tuple(
            slice(end - size, end)
            for (index, size), end in zip(self.number_parts, ends, strict=True)
            if self.leaves[index].sensor == "goal"
        )

    @property
    def vector_size(self) -> int:
        return self.number_count + sum(len(columns) for _, columns, _ in self.one_hot_tables)

    @property
    def statistic_sizes(self) -> dict[str, int]:
        """One mean and scale for each plain number, each channel and each column of a set."""
        sizes = {NUMBERS: self.number_count} | {image.name: image.channels for image in self.images}
        sizes |= {set_name(place): own.columns for place, own in enumerate(self.layout.sets)}
        return {name: size for name, size in sizes.items() if size and self.normalize}

    def counted_samples(self, observation: Leaves) -> dict[str, Array]:
        """[N] for some of `statistic_samples`: which of them count. Padding does not."""
        sets = enumerate(self.layout.sets)
        return {
            set_name(place): own.read(observation).is_present.reshape(-1) for place, own in sets
        }

    def statistic_samples(self, observation: Leaves) -> dict[str, Array]:
        """[N, size] for each of `statistic_sizes`. Any leading axes are flattened."""
        samples = {NUMBERS: self.numbers(observation)} if self.number_count else {}
        for image in self.images:
            values = observation[image.index].reshape(-1, *image.shape)
            some = values[:: max(1, len(values) // _IMAGES_FOR_STATISTICS)]
            samples[image.name] = image.arrange(some).reshape(-1, image.channels).astype(np.float32)
        for place, own in enumerate(self.layout.sets):
            samples[set_name(place)] = own.read(observation).values.reshape(-1, own.columns)
        return samples

    def numbers(self, observation: Leaves) -> Array:
        parts = [observation[index].reshape(-1, size) for index, size in self.number_parts]
        for place in self.camera_bytes:
            parts[place] = parts[place] / np.float32(255)
        numbers = join(parts)
        return numbers if numbers.dtype == np.float32 else numbers.astype(np.float32)

    def read(self, weights: Parameters, observation: Leaves) -> Inputs:
        parts = [self._standardized_numbers(weights, observation)] if self.number_count else []
        for index, columns, values in self.one_hot_tables:
            choices = observation[index].reshape(-1, self.leaves[index].size)
            spread = namespace(choices).take(choices, columns, axis=1)
            parts.append((spread == values).astype(np.float32))
        images = tuple([self._pixels(weights, image, observation) for image in self.images])
        entities = tuple([observation[index] for index in self.entity_sets])
        vector = join(parts) if parts else None
        inputs = Inputs(vector, images, self.mask(observation), entities=entities)
        return self._with_sets(inputs, weights, observation) if self.layout.sets else inputs

    def _with_sets(self, inputs: Inputs, weights: Parameters, observation: Leaves) -> Inputs:
        sets = [own.read(observation) for own in self.layout.sets]
        for place, own in enumerate(sets) if self.normalize else ():
            mean, scale = (weights[f"{set_name(place)}.{part}"] for part in ("mean", "scale"))
            sets[place] = own._replace(values=clip((own.values - mean) * scale, *NORMALIZED_LIMITS))
        if (pointer := self.layout.pointer) is None:
            return inputs._replace(sets=tuple(sets))
        target, end = sets[pointer.target], pointer.start + pointer.rows
        xp = namespace(target.values)
        if self.mask_parts:
            allowed = self.mask(observation[: len(self.leaves)])[:, pointer.start : end]  # type: ignore[index]
            allowed = xp.pad(allowed, ((0, 0), (0, target.values.shape[1] - pointer.rows)))
            column = allowed[..., None].astype(np.float32)
            sets[pointer.target] = target._replace(values=join([target.values, column]))
        is_entity = self.layout.pointable(target)
        mask = is_entity if inputs.mask is None else is_entity & inputs.mask
        return inputs._replace(sets=tuple(sets), mask=mask)

    def read_leaves(self, weights: Parameters, observation: Leaves) -> Inputs:
        """For a user's own encoder: shapes are kept, and only plain numbers are normalised."""
        leaves, start = list(observation[: len(self.leaves)]), 0
        if self.normalize and self.number_count:
            numbers = self._standardized_numbers(weights, observation)
            for index, size in self.number_parts:
                leaves[index] = numbers[:, start : start + size].reshape(leaves[index].shape)
                start += size
        return Inputs(None, mask=self.mask(observation), leaves=tuple(leaves))

    def mask(self, observation: Leaves) -> Array | None:
        mask = observation[-1] if len(observation) > len(self.leaves) else None
        if not self.mask_parts:
            return mask
        newest = [
            observation[index].reshape(-1, self.frame_stack, size)[:, -1] != 0
            for index, size in self.mask_parts
        ]
        return join(newest) if mask is None else join(newest) & mask

    def allowed(self, observation: Leaves) -> Array | None:
        """`mask`, which also keeps a pointer from rows of padding."""
        mask, pointer = self.mask(observation), self.layout.pointer
        if pointer is None:
            return mask
        is_entity = self.layout.pointable(self.layout.sets[pointer.target].read(observation))
        return is_entity if mask is None else is_entity & mask

    def image_statistics(self, weights: Parameters, image: Image) -> tuple[Array, Array]:
        """An image's mean and scale. Without normalisation, they map finite bounds to 0 and 1."""
        if self.normalize:
            return weights[f"{image.name}.mean"], weights[f"{image.name}.scale"]
        leaf = self.leaves[image.index]
        low, span = min(leaf.low), max(leaf.high) - min(leaf.low)
        mean, scale = (low, 1 / span) if 0 < span < 1e30 else (0, 1)
        return np.full(image.channels, mean, np.float32), np.full(image.channels, scale, np.float32)

    def _channels_come_last(self, leaf: Leaf) -> bool | None:
        if leaf.sensor is None:
            is_image = looks_like_image(leaf) if leaf.is_image is None else leaf.is_image
            if self.image_layout == "auto" and not is_image:
                return None
            return channels_come_last(leaf.shape, self.image_layout)
        is_image = leaf.sensor == "image" and min(leaf.shape[1:]) >= SMALLEST_SIDE
        return False if is_image and self.image_layout != "flat" else None

    def _standardized_numbers(self, weights: Parameters, observation: Leaves) -> Array:
        numbers = self.numbers(observation)
        if not self.normalize:
            return numbers
        return clip((numbers - weights[MEAN]) * weights[SCALE], *self.number_limits)

    def _pixels(self, weights: Parameters, image: Image, observation: Leaves) -> Pixels:
        values = image.arrange(observation[image.index])
        zeros = namespace(values).zeros((len(values), image.channels), dtype=np.float32)
        mean, scale = self.image_statistics(weights, image)
        return Pixels(values, zeros + mean, zeros + scale)
