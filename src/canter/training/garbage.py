"""Spares Python's collector of cycles from walking all that JAX imports, again and again."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def paused_to_import(module: str) -> Iterator[None]:
    """An import's objects nearly all last, so they go straight to the oldest generation."""
    if module in sys.modules:
        yield  # Freezing again would only put off collecting what earlier runs left.
        return
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()
        if was_enabled:
            gc.enable()


@contextmanager
def old_objects_frozen() -> Iterator[None]:
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
