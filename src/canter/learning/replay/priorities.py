"""Proportional prioritised replay (Schaul et al. 2016)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.policy.arrays import Array

_FAN_OUT = 16
_LEAST_ERROR = 1e-4  # So that every row is replayed sooner or later.


class Priorities(NamedTuple):
    by_row: Array  # [capacity]: pᵅ, which a row's chance is in proportion to.
    largest: Array  # Of the latest errors. New rows get it, so that each is soon replayed.

    def with_new_rows(self, start: Array, count: int) -> "Priorities":
        new = jnp.full(count, self.largest)
        return self._replace(by_row=jax.lax.dynamic_update_slice(self.by_row, new, (start,)))

    def with_errors(self, rows: Array, errors: Array, used: Array, exponent: float) -> "Priorities":
        """Note the `errors` of these `rows`, where `used`. A row drawn twice keeps the larger."""
        new = jnp.where(used, (jnp.abs(errors) + _LEAST_ERROR) ** exponent, 0.0)
        rows = jnp.where(used, rows, len(self.by_row))
        by_row = self.by_row.at[rows].set(0.0, mode="drop").at[rows].max(new, mode="drop")
        return Priorities(by_row, jnp.where(used.any(), new.max(), self.largest))


def draw_in_proportion(key: Array, weights: Array, count: int) -> Array:
    """Draw `count` indices with replacement. An index whose weight is 0 is never drawn.

    The sum tree is built anew for each call. That is one quick pass, and it leaves no tree to keep
    in step with the buffer. One running sum over all rows would be too coarse in float32.
    """
    levels: list[Array] = []  # From the rows up to the root, each as [parents, children].
    while not levels or len(weights) > 1:
        levels.append(jnp.pad(weights, (0, -len(weights) % _FAN_OUT)).reshape(-1, _FAN_OUT))
        weights = levels[-1].sum(axis=1)
    index, places = jnp.zeros(count, jnp.int32), np.arange(_FAN_OUT, dtype=np.int32)
    for level, share in zip(
        levels[::-1], jax.random.uniform(key, (len(levels), count)), strict=True
    ):
        children = level[index]
        ends = jnp.cumsum(children, axis=1)
        # The last child with any weight that starts at or before the drawn point.
        has_started = (ends - children <= share[:, None] * ends[:, -1:]) & (children > 0)
        index = index * _FAN_OUT + jnp.where(has_started, places, 0).max(axis=1)
    return index


def importance_weights(priorities: Array, exponent: Array) -> Array:
    """Section 3.4: w ∝ P(i)^-β, for [batches, batch_size]. Each batch's weights average 1, so
    that a learning rate means what it does without priorities."""
    weights = priorities**-exponent
    return weights / weights.mean(axis=-1, keepdims=True)
