"""Summaries that hold up with few seeds (Agarwal et al. 2021)."""

import numpy as np

_RESAMPLES = 2000


def interquartile_mean(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """The mean, less the lowest and the highest quarter (rounded down) of the values."""
    count = values.shape[axis]
    middle = np.arange(count // 4, count - count // 4)
    return np.sort(values, axis=axis).take(middle, axis=axis).mean(axis=axis)


def bootstrap_interval(values: np.ndarray) -> np.ndarray:
    """[2, ...] from [runs, ...]: the 95% percentile interval of the interquartile mean.

    Whole runs are resampled, from a fixed seed so that a report is repeatable.
    """
    draws = np.random.default_rng(0).integers(len(values), size=(_RESAMPLES, len(values)))
    return np.percentile(interquartile_mean(values[draws], axis=1), (2.5, 97.5), axis=0)
