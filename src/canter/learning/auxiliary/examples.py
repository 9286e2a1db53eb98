"""Demonstrations, as an algorithm's state holds them."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from canter.collect.transitions import Transitions
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array, Parameters, take
from canter.policy.observations import Inputs, Sequences
from canter.policy.spaces import Leaves


class ExpertBatch(NamedTuple):
    """A batch of demonstrated steps."""

    inputs: Inputs
    sample: Array
    row: Array  # Among the examples.


class Examples(NamedTuple):
    """The part of the demonstrations that stays in an algorithm's state, as [N, ...] arrays."""

    observation: Leaves
    sample: Array
    terminated: Array
    is_first: Array
    recurrent_state: Array = None

    @classmethod
    def of(cls, steps: Transitions, advice: np.ndarray | None = None) -> "Examples":
        is_first, sample = np.roll(steps.ended, 1), steps.sample if advice is None else advice
        return cls(steps.observation, sample, steps.terminated, is_first, steps.recurrent_state)

    def batch(
        self, architecture: Architecture, statistics: Parameters, rows: Array, length: int
    ) -> ExpertBatch:
        """As many steps as `rows` has. With memory they are sequences of `length`, which start at
        the first few of those rows. The memory first runs through as many steps before them."""
        if not architecture.memory:
            inputs = architecture.read(statistics, take(self.observation, rows))
            return ExpertBatch(inputs, self.sample[rows], rows)
        starts = rows[: max(1, len(rows) // length)]
        window = (starts + np.arange(-length, length)[:, None]) % len(self.sample)
        rows, own = window.reshape(-1), slice(length * len(starts), None)
        steps = architecture.read(statistics, *take((self.observation, self.recurrent_state), rows))
        past = Sequences(steps, jnp.asarray(self.is_first[window]).at[0].set(True))
        return ExpertBatch(
            take(steps, own)._replace(sequences=past), self.sample[rows[own]], rows[own]
        )
