"""Measures what rare, huge losses cost. The few episodes of a score will often miss them."""

import numpy as np

from canter.runs.tensor_files import Snapshot

_SIZES = 256  # Powers of two, which cover float32.
_ORDINARY_SHARE = 0.9  # Of the returns that are not 0.
_RARE = 7  # A rare loss is this many powers of two above those: about a hundred times.


class RareLosses:
    def __init__(self, saved: Snapshot) -> None:
        self._episodes: int = saved.get("episodes", 0)
        # For each size of return: how many episodes had it, and the total that those lost.
        self._counts, self._lost = np.array(saved.get("by_size", np.zeros((2, _SIZES))))

    def snapshot(self) -> Snapshot:
        return {"episodes": self._episodes, "by_size": np.stack([self._counts, self._lost])}

    def add(self, returns: np.ndarray) -> None:
        self._episodes += len(returns)
        sizes = (np.frexp(returns)[1] + _SIZES // 2).clip(0, _SIZES - 1)
        self._counts += np.bincount(sizes, returns != 0, _SIZES)
        self._lost += np.bincount(sizes, np.maximum(-returns, 0), _SIZES)

    @property
    def cost(self) -> float:
        """For an average episode. A smaller lead than this, in a score, shows nothing."""
        so_far = self._counts.cumsum()
        ordinary = int(np.searchsorted(so_far, _ORDINARY_SHARE * so_far[-1]))
        return float(self._lost[ordinary + _RARE :].sum()) / max(self._episodes, 1)
