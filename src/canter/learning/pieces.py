"""Runs a network over a large batch a piece at a time, which bounds its working memory."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def _in_pieces(batch: Any, has_kernels: bool) -> Any:
    """Reshape [N, ...] to [pieces, rows, ...]. A piece fits a CPU's cache, or keeps a GPU busy.
    Kernels look after the cache themselves, so for them pieces only bound the memory."""
    device = jax.config.values["jax_default_device"] or jax.devices()[0]
    fewest = 256 if has_kernels else 32 if device.platform == "cpu" else 2048
    size = len(jax.tree.leaves(batch)[0])
    rows = next((rows for rows in range(fewest, size) if size % rows == 0), size)
    return jax.tree.map(lambda array: array.reshape(-1, rows, *array.shape[1:]), batch)


def map_in_pieces(function: Callable[[Any], Any], batch: Any, has_kernels: bool = False) -> Any:
    """Compute `function(batch)` a piece at a time. `function` must treat rows independently."""
    results = jax.lax.map(function, _in_pieces(batch, has_kernels))
    return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), results)


def mean_in_pieces(mean_over: Callable[[Any], Any], batch: Any, has_kernels: bool = False) -> Any:
    """Compute `mean_over(batch)`, a mean over rows, a piece at a time."""
    pieces = _in_pieces(batch, has_kernels)
    share = 1 / len(jax.tree.leaves(pieces)[0])
    if share == 1:
        return mean_over(batch)

    def add(total: Any, piece: Any) -> tuple[Any, None]:
        return jax.tree.map(lambda old, new: old + new * share, total, mean_over(piece)), None

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(mean_over, batch))
    return jax.lax.scan(add, zeros, pieces)[0]
