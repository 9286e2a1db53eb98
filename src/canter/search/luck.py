"""The search's own randomness, which copies of a game draw from in place of the game's."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.random.mtrand import set_bit_generator

from canter.envs.user_code.calling import layers
from canter.envs.user_code.isolation import Isolation

GENERATORS = np.random.Generator, np.random.RandomState, random.Random


class Luck:
    def __init__(self) -> None:
        self._bits = np.random.PCG64(0)
        self._legacy, self._python = np.random.RandomState(self._bits), random.Random(0)
        self.generators = np.random.Generator(self._bits), self._legacy, self._python

    def in_place_of(self, generator: Any) -> Any:
        kinds = zip(GENERATORS, self.generators, strict=True)
        return next(own for kind, own in kinds if isinstance(generator, kind))

    def seed(self, seed: int) -> None:
        """Call it only while this is `lent_to` a game, since it seeds the global generators."""
        state = np.random.PCG64(seed).state | {"has_gauss": 0, "gauss": 0.0}
        self._legacy.set_state(state)
        np.random.set_state(state)
        self._python.seed(seed)
        random.seed(seed + 1)

    def mark(self) -> Any:
        """A value that changes with every draw."""
        legacy = self._legacy.get_state(legacy=False), np.random.get_state(legacy=False)
        return legacy, self._python.getstate(), random.getstate()

    @contextmanager
    def lent_to(self, env: Any) -> Iterator[None]:
        """Stand in for the generators that no copy has its own of: the global ones, and those in
        the game's modules and classes."""
        classes = {kind for layer in layers(env) for kind in type(layer).__mro__[:-1]}
        owners = [*classes, *filter(None, {sys.modules.get(kind.__module__) for kind in classes})]
        found = [
            (owner, name, value)
            for owner in owners
            for name, value in vars(owner).items()
            if issubclass(type(value), GENERATORS)
        ]
        with Isolation().active():
            set_bit_generator(self._bits)
            try:
                for owner, name, value in found:
                    setattr(owner, name, self.in_place_of(value))
                yield
            finally:
                for owner, name, value in found:
                    setattr(owner, name, value)
