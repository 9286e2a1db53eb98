"""From the leaves of raw observations to what a network reads."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from canter.policy.arrays import Array, Parameters, clip, join, namespace
from canter.policy.spaces import Leaf, Leaves, Space, leaves_of

MEAN, SCALE = "observation.mean", "observation.scale"
# In deviations. A feature that has been constant so far would otherwise be huge when it moves.
NORMALIZED_LIMITS = np.array(-10, np.float32), np.array(10, np.float32)


class Inputs(NamedTuple):
    """A batch of observations, ready for a network."""

    vector: Array  # [B, vector_size]


@dataclass(frozen=True)
class ObservationReader:
    """Numbers are flattened and normalised, and choices become one-hot."""

    space: Space
    normalize: bool

    @cached_property
    def leaves(self) -> tuple[Leaf, ...]:
        return leaves_of(self.space)

    @cached_property
    def number_parts(self) -> list[tuple[int, int]]:
        """The index and the size of each leaf of plain numbers."""
        return [(index, leaf.size) for index, leaf in enumerate(self.leaves) if leaf.kind == "box"]

    @cached_property
    def number_count(self) -> int:
        return sum(size for _, size in self.number_parts)

    @cached_property
    def vector_size(self) -> int:
        choices = (leaf for leaf in self.leaves if leaf.kind == "choice")
        return self.number_count + sum(sum(leaf.counts) for leaf in choices)

    @property
    def has_statistics(self) -> bool:
        return self.normalize and self.number_count > 0

    def numbers(self, observation: Leaves) -> Array:
        """[B, number_count]: the part that normalisation applies to."""
        numbers = join([observation[index].reshape(-1, size) for index, size in self.number_parts])
        return numbers if numbers.dtype == np.float32 else numbers.astype(np.float32)

    def read(self, weights: Parameters, observation: Leaves) -> Inputs:
        parts = []
        if self.number_count:
            numbers = self.numbers(observation)
            if self.normalize:
                numbers = (numbers - weights[MEAN]) * weights[SCALE]
                numbers = clip(numbers, *NORMALIZED_LIMITS)
            parts.append(numbers)
        for index, columns, values in self.one_hot_tables:
            choices = observation[index].reshape(-1, self.leaves[index].size)
            spread = namespace(choices).take(choices, columns, axis=1)
            parts.append((spread == values).astype(np.float32))
        return Inputs(join(parts))

    @cached_property
    def one_hot_tables(self) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """For each leaf of choices: its index, and which element and value each feature marks."""
        tables = []
        for index, leaf in enumerate(self.leaves):
            if leaf.kind == "choice":
                columns = np.repeat(np.arange(leaf.size), leaf.counts)
                values = [np.arange(low, high + 1) for low, high in zip(*leaf.bounds, strict=True)]
                tables.append((index, columns, np.concatenate(values).astype(np.int32)))
        return tables
