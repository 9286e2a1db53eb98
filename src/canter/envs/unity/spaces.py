"""A behaviour's spaces, in Canter's form. An importer needs them too, so this needs no extra."""

import math
from typing import Literal

from canter.policy.spaces import Group, Leaf, Space


def action_space(continuous: int, branches: tuple[int, ...]) -> Space:
    amounts = Leaf("box", (continuous,), "float32", (-1.0,), (1.0,))
    highest = tuple(float(size - 1) for size in branches)
    choices = Leaf("choice", (len(branches),), "int64", (0.0,), highest)
    if continuous and branches:
        return Group("dict", ("continuous", "discrete"), (amounts, choices))
    return choices if branches else amounts


def floats(shape: tuple[int, ...], sensor: Literal["vector", "goal", "image", "entities"]) -> Leaf:
    return Leaf("box", shape, "float32", (-math.inf,), (math.inf,), sensor)


def pixels(shape: tuple[int, ...]) -> Leaf:
    """Of a compressed camera."""
    return Leaf("box", shape, "uint8", (0.0,), (255.0,), "image")
