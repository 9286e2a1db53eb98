"""A rollout that is ready to learn from, and how its minibatches are drawn."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from canter.policy.arrays import Array
from canter.policy.distributions import Distribution
from canter.policy.observations import Inputs


class Batch(NamedTuple):
    """Every array is [N, ...]."""

    inputs: Inputs
    sample: Array
    distribution: Distribution  # π_old, the policy before the update.
    log_probability: Array
    advantage: Array
    value_target: Array
    value: Array = None  # The critic's estimate before the update.
    restarts: Array = None  # With memory: true where a row does not follow on from the one before.
    for_critic: Any = None  # Whatever else the critic's loss needs.
    drawn: dict[str, Any] | None = None  # By the auxiliary objectives, for their losses.


def draw_rows(key: Array, epochs: int, size: int, batch_size: int) -> tuple[Array, Array | None]:
    """Return the next key, and the row indices of each gradient step as [steps, batch_size]."""
    if batch_size == size:
        return key, None  # Every step takes all rows, so a shuffle would only cost time.
    key, shuffle_key = jax.random.split(key)
    order = permutations(shuffle_key, epochs, size)
    return key, order[:, : size - size % batch_size].reshape(-1, batch_size)


def draw_sequences(
    key: Array, epochs: int, shape: tuple[int, int], length: int, batch_size: int
) -> tuple[Array, Array]:
    """`draw_rows` for a policy with memory, from a rollout of this shape. A step's rows are
    sequences of `length`, one step after another.

    The rollout's columns are laid end to end, as a ring, which is cut into sequences. So there is
    no padding. The cuts move in each epoch, or some steps would never learn from those before them.
    """
    steps, columns = shape
    size, count = steps * columns, batch_size // length
    key, shuffle_key, offset_key = jax.random.split(key, 3)
    order = permutations(shuffle_key, epochs, size // length)[:, : size // batch_size * count]
    offsets = jax.random.randint(offset_key, (epochs, 1), 0, length) if steps != length else 0
    starts = (order * length + offsets).reshape(-1, 1, count)
    places = (starts + jnp.arange(length)[:, None]) % size
    return key, (places % steps * columns + places // steps).reshape(-1, batch_size)


def permutations(key: Array, count: int, size: int) -> Array:
    """[count, size]: independent shuffles of 0 to size - 1."""
    draws = jax.random.bits(key, (count, size), jnp.uint32)
    # XLA sorts slowly on a CPU, and loops slowly on anything else.
    return jax.lax.platform_dependent(draws, cpu=_by_swapping, default=_by_sorting)


def _by_sorting(draws: Array) -> Array:
    return jnp.argsort(draws, axis=1).astype(jnp.int32)


def _by_swapping(draws: Array) -> Array:
    """The "inside-out" Fisher-Yates shuffle, run over all rows as one flat array."""
    size = draws.shape[1]
    position = jnp.arange(size, dtype=jnp.uint32)
    row_start = size * jnp.arange(len(draws), dtype=jnp.uint32)[:, None]
    partners = (row_start + draws % (position + 1)).reshape(-1)

    def swap(index: Array, order: Array) -> Array:
        partner = partners[index]
        order = jax.lax.dynamic_update_index_in_dim(order, order[partner], index, 0)
        return jax.lax.dynamic_update_index_in_dim(order, index, partner, 0)

    order = jax.lax.fori_loop(0, draws.size, swap, jnp.zeros(draws.size, jnp.int32))
    return order.reshape(draws.shape) % size
