"""Made-up observations, for trying a policy without its environment."""

import numpy as np

from canter.policy.architecture import Architecture
from canter.policy.arrays import Parameters
from canter.policy.observations import MEAN, SCALE
from canter.policy.sets import EntitySet, SetLayout
from canter.policy.spaces import Leaf, Leaves


def varied_observations(
    architecture: Architecture, weights: Parameters, count: int, rng: np.random.Generator
) -> Leaves:
    """Random observations: mostly like the training data, with some far outside its range."""
    reader = architecture.observations
    leaves = [_anywhere_in(leaf, count, rng) for leaf in reader.leaves]
    start = 0
    for index, size in reader.number_parts if reader.normalize else ():
        if reader.leaves[index].stored_dtype == np.float32:
            spread = np.where(np.arange(count) % 10, 1.0, 100.0)[:, None]
            span = slice(start, start + size)
            noise = spread * rng.normal(size=(count, size))
            usual = weights[MEAN][span] + noise / weights[SCALE][span]
            leaves[index] = usual.reshape(leaves[index].shape).astype(np.float32)
        start += size
    for index in reader.entity_sets:
        is_padding = rng.random(leaves[index].shape[:2]) >= 0.6
        leaves[index][is_padding] = 0
    mask, start = _some_mask(architecture.actions.branches, count, rng), 0
    for own in reader.layout.sets:
        _fill(own, reader.layout, leaves, rng)
    if pointer := reader.layout.pointer:  # Its first row always holds an entity.
        mask[:, pointer.start] = True
    for index, size in reader.mask_parts:
        frames = np.tile(mask[:, start : start + size], reader.frame_stack)
        leaves[index][:], start = frames.reshape(leaves[index].shape), start + size
    return (*leaves, mask) if architecture.separate_mask else tuple(leaves)


def _fill(
    own: EntitySet, layout: SetLayout, leaves: list[np.ndarray], rng: np.random.Generator
) -> None:
    """Give the set some entities, and then padding."""
    is_present = np.arange(own.rows) < rng.integers(1, own.rows + 1, (len(leaves[0]), 1))
    for index, leaf in own.leaves:
        if leaf.kind == "box":
            leaves[index][is_present] += np.array(leaves[index][is_present] == 0, leaf.stored_dtype)
            leaves[index][~is_present] = -leaf.offsets[0]
        elif own.marker_leaf is None:  # So that the first row is not all zeros.
            leaves[index][:, 0] = leaf.bounds[1].reshape(leaf.shape)[0]
    if own.marker_leaf is not None:
        leaves[own.marker_leaf][:] = is_present.reshape(leaves[own.marker_leaf].shape)
    start = 0
    for index, _ in own.leaves:
        table = leaves[index].reshape(*is_present.shape, -1)
        if own.marker_column is not None and 0 <= own.marker_column - start < table.shape[2]:
            table[..., own.marker_column - start] = is_present
        start += table.shape[2]
    if own.nodes is not None:
        links = leaves[own.leaves[0][0]][..., -2:]
        nodes = layout.sets[own.nodes].read(tuple(leaves)).is_present.sum(axis=1)
        links[:] = rng.integers(nodes[:, None, None], size=links.shape) * is_present[..., None]


def _some_mask(branches: tuple[int, ...], count: int, rng: np.random.Generator) -> np.ndarray:
    """It allows at least one value of each choice."""
    draws = [rng.random((count, size)) for size in branches]
    allowed = [(own < 0.7) | (own == own.min(axis=1, keepdims=True)) for own in draws]
    return np.hstack([np.zeros((count, 0), bool), *allowed])


def _anywhere_in(leaf: Leaf, count: int, rng: np.random.Generator) -> np.ndarray:
    low, high = leaf.bounds
    values: np.ndarray
    if leaf.stored_dtype == np.float32:
        values = np.clip(3 * rng.normal(size=(count, leaf.size)), low, high)
    else:
        values = rng.integers(low, high, (count, leaf.size), endpoint=True)
    return values.reshape(count, *leaf.shape).astype(leaf.stored_dtype)
