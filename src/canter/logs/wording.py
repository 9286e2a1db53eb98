"""Says how each column of a table was read."""

import numpy as np

from canter.logs.log import TableOptions
from canter.policy.columns import Column, is_among

_MOST_SHOWN = 8


def column_in_words(column: Column, numbers: np.ndarray, options: TableOptions) -> str:
    name, labels = column.name, column.labels
    opening = f"{name} is {'an action' if name in options.actions else 'an observation'}"
    was_told = is_among(name, [*options.choices, *options.amounts, *options.bounds])
    is_guess = not (was_told or column.has_words) and bool((numbers == numbers.round()).all())
    if not labels:
        text = f"{opening}: an amount, from {numbers.min():,.6g} to {numbers.max():,.6g}."
        return text + " (--choices reads it as a choice.)" * (
            is_guess and bool(np.ptp(numbers) < 32)
        )
    shown = ", ".join(map(str, labels[:_MOST_SHOWN]))
    shown += f", ... ({len(labels):,} in all)" * (len(labels) > _MOST_SHOWN)
    return f"{opening}: a choice among {shown}." + " (--amounts reads it as an amount.)" * is_guess
