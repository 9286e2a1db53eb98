"""Array helpers that let the same code run on NumPy and on JAX."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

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


def map_arrays(function: Callable[..., Array], first: Tree, *others: Tree) -> Tree:
    """`jax.tree.map` for nested tuples, named or not, without importing JAX."""
    if first is None:
        return first
    if not isinstance(first, tuple):
        return function(first, *others)
    trees: Any = others
    # `zip` would make an iterator for each of what may be thousands of trees.
    mapped = [
        map_arrays(function, part, *[tree[index] for tree in trees])
        for index, part in enumerate(first)
    ]
    kind: Any = type(first)
    return kind._make(mapped) if hasattr(kind, "_make") else kind(mapped)


def concatenate(trees: list[Tree]) -> Tree:
    """Join trees of NumPy arrays along their first axis."""
    return map_arrays(lambda *parts: np.concatenate(parts), *trees) if trees[1:] else trees[0]


def take(tree: Tree, rows: Any) -> Tree:
    """Index every array of a tree along its first axis."""
    return map_arrays(lambda array: array[rows], tree)
