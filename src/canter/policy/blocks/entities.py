"""The encoder for a set of entities: rows in no particular order, padded with rows of zeros."""

import math
from dataclasses import dataclass

import numpy as np

from canter.native.matmul import PLAIN, MatmulBackend
from canter.policy.arrays import Array, Parameters, namespace
from canter.policy.blocks.base import Encoder, Initializer
from canter.policy.blocks.dense import dense, init_dense
from canter.policy.blocks.stacks import relu
from canter.policy.distributions import log_softmax
from canter.policy.masks import MASKED_LOGIT
from canter.policy.observations import Inputs

PADDING_BELOW = 0.01  # A row whose sum of squares is below this is padding, as in ML-Agents.


@dataclass(frozen=True)
class EntityEncoder(Encoder):
    """Embeds each row, lets it attend to the others (Vaswani et al. 2017), and takes the mean."""

    name: str
    number: int  # Its index among the observation's sets of entities.
    shape: tuple[int, ...]  # [most entities, numbers in each]
    arithmetic: MatmulBackend = PLAIN
    size: int = 64

    @property
    def multiplications(self) -> int:
        rows, numbers = self.shape
        return rows * self.size * (numbers + 3 * self.size + 2 * rows)

    def init(self, rng: np.random.Generator, initializer: Initializer) -> Parameters:
        name, size = self.name, self.size
        parameters = init_dense(rng, f"{name}.embedding", self.shape[1], size, initializer)
        for part in ("query", "key", "value"):
            parameters |= init_dense(rng, f"{name}.{part}", size, size, initializer)
        return parameters

    def encode(self, parameters: Parameters, inputs: Inputs) -> Array:
        """An empty set gives zeros."""
        name, values = self.name, inputs.entities[self.number]
        xp, (rows, numbers), size = namespace(values), self.shape, self.size
        is_present = (values * values).sum(axis=-1) >= PADDING_BELOW
        flat = values.reshape(-1, numbers)
        embedded = dense(parameters, f"{name}.embedding", flat, self.arithmetic, "relu")
        query, key, value = (
            dense(parameters, f"{name}.{part}", embedded, self.arithmetic).reshape(-1, rows, size)
            for part in ("query", "key", "value")
        )
        scores = query @ key.transpose(0, 2, 1) / math.sqrt(size)
        attention = xp.exp(log_softmax(xp.where(is_present[:, None], scores, MASKED_LOGIT)))
        mixed = embedded.reshape(-1, rows, size) + relu(attention @ value)
        weights = is_present.astype(np.float32)[..., None]
        return (mixed * weights).sum(axis=1) / xp.maximum(weights.sum(axis=1), 1.0)
