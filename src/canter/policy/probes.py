"""Made-up observations, for trying a policy without its environment."""

import numpy as np

from canter.policy.architecture import Architecture
from canter.policy.arrays import Parameters
from canter.policy.observations import MEAN, SCALE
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
    for index, size in reader.mask_parts:
        frames = np.tile(mask[:, start : start + size], reader.frame_stack)
        leaves[index][:], start = frames.reshape(leaves[index].shape), start + size
    return (*leaves, mask) if architecture.separate_mask else tuple(leaves)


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
