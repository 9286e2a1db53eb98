"""The search's own randomness, which copies of a game draw from in place of the game's."""

import random
import types
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.random.mtrand import set_bit_generator

from canter.envs.user_code.calling import layers
from canter.envs.user_code.isolation import Isolation
from canter.envs.user_code.modules import GENERATORS, variables
from canter.search.parts import homes_of


def is_generator(value: Any) -> bool:
    """True for a method of one too, as in `self.roll = rng.integers`."""
    is_method = type(value) in (types.MethodType, types.BuiltinMethodType)
    return issubclass(type(value.__self__ if is_method else value), GENERATORS)


class Luck:
    def __init__(self) -> None:
        self._bits = np.random.PCG64(0)
        self._legacy, self._python = np.random.RandomState(self._bits), random.Random(0)
        self.generators = np.random.Generator(self._bits), self._legacy, self._python
        self._lent: tuple[Any, list[tuple[Any, str]]] = None, []  # A game, and its variables.

    def in_place_of(self, generator: Any) -> Any:
        if not issubclass(type(generator), GENERATORS):
            return getattr(self.in_place_of(generator.__self__), generator.__name__)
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
        the user's modules and classes."""
        if env is not self._lent[0]:
            known = [own[:2] for own in variables()]
            known += [(home, name) for home in homes_of(layers(env)) for name in vars(home)]
            self._lent = env, [own for own in known if is_generator(vars(own[0]).get(own[1]))]
        found = [(owner, name, vars(owner)[name]) for owner, name in self._lent[1]]
        with Isolation().active():
            set_bit_generator(self._bits)
            try:
                for owner, name, value in found:
                    setattr(owner, name, self.in_place_of(value))
                yield
            finally:
                for owner, name, value in found:
                    setattr(owner, name, value)
