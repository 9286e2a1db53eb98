"""Keeps arrays that share their memory, such as a board and a flat view of it, joined in a copy.

`deepcopy` would give each its own memory, and a move that is written to one would miss the other.
"""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from canter.search.parts import Path, part_at


def paths_of_views(found: Iterable[tuple[Path, Any]]) -> list[Path]:
    """Of the arrays among a game's parts that share their memory with another of them."""
    arrays = {id(own): (path, own) for path, own in found if type(own) is np.ndarray}
    users = Counter(id(_owner(own)) for _, own in arrays.values())
    return [path for path, own in arrays.values() if users[id(_owner(own))] > 1]


def copy_views(env: Any, paths: Iterable[Path], memo: dict[int, Any]) -> None:
    """Put copies of those arrays into the memo for `deepcopy`."""
    for path in paths:
        with suppress(LookupError, AttributeError):  # A later position may lack that part.
            owner = _owner(view := part_at(env, path))
            if owner.flags.forc and not owner.dtype.hasobject:
                if id(owner) not in memo:
                    memo[id(owner)] = owner.copy("K")
                memory, offset = memo[id(owner)].ravel("K"), view.ctypes.data - owner.ctypes.data
                twin = np.ndarray(view.shape, view.dtype, memory, offset, view.strides)
                memo.setdefault(id(view), twin)


def _owner(array: np.ndarray) -> np.ndarray:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array
