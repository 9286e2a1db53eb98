"""Spares Python's collector of cycles from walking all that JAX imports, again and again.

Python can only thaw every frozen object at once, so a caller's own `gc.freeze()` ends here too.
"""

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
        gc.unfreeze()  # Thawed objects join the oldest generation.
        if was_enabled:
            gc.enable()


@contextmanager
def old_objects_frozen() -> Iterator[None]:
    """Collections inside walk only what was made inside."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
