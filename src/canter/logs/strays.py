"""Finds the numbers that loggers write for a missing value, such as -9999, and wild readings."""

import re

import numpy as np
import pandas as pd

from canter.errors import CanterError

_CODE = re.compile(r"9{3,}(\.\d+)?|3276[78]|6553[56]|214748364[78]|4294967295")  # Without a sign.
_WILD, _FAR = 100, 5  # Times the spread of the other values: for any number, and for a code.
_FEWEST_VALUES = 10  # With fewer, their spread says nothing.


def refuse_strays(name: str, numbers: np.ndarray, rows: pd.Index, is_reward: bool) -> None:
    """One such value would set an action's range, or hide a column's real changes. A rare reward
    may well be huge, and 0 often means that a machine is off."""
    values = np.unique(numbers)
    ends = [own for own in values[[0, -1]].tolist() if _CODE.fullmatch(f"{abs(own):.12g}")]
    others = values[~np.isin(values, ends)]
    if not others.any():
        return
    if len(others) < _FEWEST_VALUES:  # Only a code can be told, by dwarfing all of them.
        low, high = others[[0, -1]]
        is_stray = np.isin(numbers, ends) & (np.abs(numbers) > _WILD * np.abs(others).max())
    else:
        low = np.quantile(others, 0.01, method="higher")
        high = np.quantile(others, 0.99, method="lower")
        spreads = np.maximum(low - numbers, numbers - high) / (high - low)
        is_stray = np.isin(numbers, ends) & (spreads > _FAR)
        is_stray |= (spreads > _WILD) & (numbers != 0) & (not is_reward)
    if is_stray.any():
        raise CanterError(
            f"{name} is {numbers[is_stray][0]:g} in row {rows[is_stray][0]:,}, where most of it "
            f"lies from {low:.6g} to {high:.6g}. If that marks a missing value, mend or delete "
            f"such rows ({is_stray.sum():,} in all). If it is real, name the column in --outliers."
        )
