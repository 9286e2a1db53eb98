"""Exploration noise with a 1/f^color spectrum (Eberhard et al. 2023).

Coloured noise is usually drawn in long blocks through a Fourier transform. Here it is the sum of
a few first-order autoregressive processes, one for each band of frequencies. So its state is a
handful of numbers for each agent, it has no seams between blocks or rollouts, and every single
value is exactly standard normal.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from canter.policy.arrays import Array, namespace

# In steps. 0 is white; beyond the longest, the spectrum is flat.
_TIME_CONSTANTS = np.array([1e-9, 1.0, 4.0, 16.0, 64.0, 256.0])


@dataclass(frozen=True)
class Noise:
    """`size` independent streams for each agent."""

    color: float
    size: int

    @property
    def state_shape(self) -> tuple[int, int]:
        """The shape of one agent's state. A fresh state and each innovation are standard normal."""
        return self.size, len(_TIME_CONSTANTS) if self.color else 1

    def advance(self, state: Array, innovation: Array) -> tuple[Array, Array]:
        """The next state [B, *state_shape], and the noise [B, size] that it gives."""
        if not self.color:
            return state, innovation[..., 0]
        decay, gain, amplitude = self._coefficients
        state = decay * state + gain * innovation
        return state, (state * amplitude).sum(axis=-1)

    @cached_property
    def _coefficients(self) -> tuple[np.ndarray, ...]:
        decay = np.exp(-1 / _TIME_CONSTANTS)
        frequency = np.geomspace(1 / _TIME_CONSTANTS[-1], np.pi, 64)[:, None]  # Radians a step.
        spectra = (1 - decay**2) / (1 - 2 * decay * np.cos(frequency) + decay**2)
        relative = spectra * frequency**self.color
        # Multiplicative updates find the non-negative mixture with relative @ power ≈ 1.
        power = np.ones(len(decay))
        for _ in range(500):
            power *= (relative.T @ (1 / (relative @ power))) / relative.sum(axis=0)
        parts = decay, np.sqrt(1 - decay**2), np.sqrt(power / power.sum())
        return tuple(part.astype(np.float32) for part in parts)


class NormalRows:
    """Rows of standard normal numbers."""

    def __init__(self, rng: np.random.Generator, width: int, in_blocks: bool = True) -> None:
        """A call to the generator costs as much as hundreds of numbers, so drawing `in_blocks` is
        faster. It is not safe to share between threads."""
        self.rng, self._in_blocks = rng, in_blocks
        self._block, self._used = np.empty((0, width), np.float32), 0

    def take(self, count: int) -> np.ndarray:
        if not self._in_blocks:
            return self.rng.standard_normal((count, self._block.shape[1]), np.float32)
        if self._used + count > len(self._block):
            left, width = self._block[self._used :], self._block.shape[1]
            fresh = self.rng.standard_normal((count + 4096 // width, width), np.float32)
            self._block, self._used = np.concatenate([left, fresh]), 0
        self._used += count
        return self._block[self._used - count : self._used]


def to_uniform(noise: Array) -> Array:
    """Standard normal to uniform on (-1, 1): 2Φ(z) - 1, to within 0.0004. NumPy has no erf."""
    return namespace(noise).tanh(0.7978846 * (noise + 0.044715 * noise**3))
