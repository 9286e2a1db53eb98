"""Array helpers that let the same code run on NumPy and on JAX."""

from collections.abc import Callable
from itertools import repeat
from operator import is_, itemgetter
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

Array: TypeAlias = Any  # A NumPy array, a JAX array or a JAX tracer.
Parameters: TypeAlias = dict[str, Array]
Tree = TypeVar("Tree")


def namespace(array: Array) -> Any:
    """`numpy` or `jax.numpy`, whichever the array belongs to."""
    return np if isinstance(array, np.ndarray) else array.__array_namespace__()


def clip(values: Array, low: Any, high: Any) -> Array:
    if isinstance(values, np.ndarray):
        # np.clip spends several microseconds in Python, which shows when acting on one observation.
        return np.minimum(np.maximum(values, low), high)
    return namespace(values).clip(values, low, high)


def join(parts: list[Array]) -> Array:
    """Concatenate along the last axis."""
    return parts[0] if len(parts) == 1 else namespace(parts[0]).concat(parts, axis=-1)


def map_arrays(function: Callable[[Array], Array], tree: Tree) -> Tree:
    """`jax.tree.map` for nested tuples and dicts, without importing JAX."""
    if not isinstance(tree, tuple):
        if isinstance(tree, dict):
            return cast(Tree, {key: map_arrays(function, part) for key, part in tree.items()})
        return tree if tree is None else function(tree)
    return _like(tree, [map_arrays(function, part) for part in tree])


def concatenate(trees: list[Any]) -> Any:
    """Join trees of NumPy arrays along their first axis. There may be one for each step."""
    first = trees[0]
    if first is None or len(trees) == 1:
        return first
    if isinstance(first, tuple):
        columns = (list(map(itemgetter(index), trees)) for index in range(len(first)))
        return _like(first, list(map(concatenate, columns)))
    if isinstance(first, dict):
        return {key: concatenate([tree[key] for tree in trees]) for key in first}
    if first is trees[-1] and all(map(is_, trees, repeat(first))):  # Such as flags that stay false.
        return np.tile(first, (len(trees), *[1] * (first.ndim - 1)))
    return np.concatenate(trees)


def _like(example: Any, parts: list[Any]) -> Any:
    return example._make(parts) if hasattr(example, "_make") else tuple(parts)


def take(tree: Tree, rows: Any) -> Tree:
    """Index every array of a tree along its first axis."""
    return map_arrays(lambda array: array[rows], tree)
