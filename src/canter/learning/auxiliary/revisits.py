"""Finds the steps of a rollout that lead back to an observation of the same episode.

A bonus pays for what a model fails to predict. Some results can never be predicted, such as the
room behind a door, and an agent would open and shut that door for ever. So, as in NovelD (Zhang et
al. 2021), only the first visit in an episode earns the bonus.
"""

import jax
import jax.numpy as jnp
import numpy as np

from canter.collect.transitions import Transitions
from canter.policy.arrays import Array


def revisits(rollout: Transitions) -> Array:
    """[T, B]: true where an earlier step of this episode and rollout had the same result."""
    ends = rollout.terminated | rollout.interrupted
    episode = jnp.cumsum(ends, axis=0) - ends
    hashes = _hashes([episode, *rollout.next_observation])
    # A stable sort puts equal hashes side by side, with the earliest first.
    order = jnp.argsort(hashes, axis=0, stable=True)
    in_order = jnp.take_along_axis(hashes, order, axis=0)
    repeats = (in_order == jnp.roll(in_order, 1, axis=0)).at[0].set(False)
    return jnp.take_along_axis(repeats, jnp.argsort(order, axis=0), axis=0)


def _hashes(leaves: list[Array]) -> Array:
    """[T, B], from leaves that are [T, B, ...]: a random weighted sum of their bits, modulo 2³²."""
    rng, total = np.random.default_rng(0), jnp.uint32(0)
    for leaf in leaves:
        numbers = jax.lax.collapse(jnp.asarray(leaf, jnp.float32)[..., None], 2)
        bits = jax.lax.bitcast_convert_type(numbers, jnp.uint32)
        # A whole number's low bits are all 0 as a float, and a product would lose the high ones.
        bits ^= bits >> 16
        weights = rng.integers(2**32, size=bits.shape[-1], dtype=np.uint32) | 1
        total += (bits * weights).sum(axis=-1)
    return total
