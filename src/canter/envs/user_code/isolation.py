"""Keeps apart what environments, evaluation and the user's program would share in one process.

Many environments draw from the global random generators, seed them, or change directory. Training
and evaluation each get their own generators and directory, which are swapped in while they
run. So neither affects the other, a run repeats, and the caller gets its own state back.
"""

import os
import random
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from canter.errors import CanterError


class _State(NamedTuple):
    directory: str | None
    python: Any
    numpy: Any  # The generator itself: copying its state would take 200 times as long.
    torch: Any

    @classmethod
    def current(cls) -> "_State":
        torch = (generator := _torch_generator()) and generator.get_state()
        return cls(current_directory(), random.getstate(), get_bit_generator(), torch)

    def restore(self, current: "_State") -> None:
        if self.directory != current.directory:
            change_directory(self.directory)
        random.setstate(self.python)
        set_bit_generator(self.numpy)
        if self.torch is not None:
            _torch_generator().set_state(self.torch)


class Isolation:
    """The global generators and the working directory, as one group of environments sees them."""

    def __init__(self) -> None:
        self._inner: _State | None = None

    @contextmanager
    def active(self, seed: int | None = None) -> Iterator[None]:
        """Swap this state in, around the user's code. Without a seed, the generators continue."""
        outer = _State.current()
        try:
            if self._inner is not None:
                self._inner.restore(outer)
            if seed is not None or self._inner is None:
                _seed_generators(seed or 0)
            yield
        except SystemExit as request:
            place = traceback.extract_tb(request.__traceback__)[-1]
            raise CanterError(
                f"The environment called sys.exit({request.code!r}), at {place.filename}, line "
                f"{place.lineno}. To end an episode, return terminated or truncated from step."
            ) from None
        finally:
            self._inner = _State.current()
            outer.restore(self._inner)


def _seed_generators(seed: int) -> None:
    # Derive another seed, or an environment seeded with `seed` would draw the same numbers twice.
    derived = int(np.random.SeedSequence(seed).generate_state(1)[0])
    random.seed(derived)
    set_bit_generator(np.random.MT19937(derived))
    if generator := _torch_generator():
        generator.manual_seed(derived)


def current_directory() -> str | None:
    """The working directory, or None if it has been deleted."""
    with suppress(OSError):
        return os.getcwd()  # noqa: PTH109
    return None


def change_directory(directory: str | None) -> None:
    if directory is not None and directory != current_directory():
        with suppress(OSError):  # An environment may have deleted its directory.
            os.chdir(directory)


def _torch_generator() -> Any:
    """PyTorch's global generator, or None unless the user's code has imported PyTorch."""
    return getattr(sys.modules.get("torch"), "default_generator", None)
