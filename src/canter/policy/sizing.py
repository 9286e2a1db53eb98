"""How many rows the sets of raw observations have, so that a policy can take any number."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from canter.errors import CanterError
from canter.policy.architecture import Architecture
from canter.policy.packing import length_of, room_in
from canter.policy.sets import MOST_ROWS, too_many
from canter.policy.spaces import leaves_of, split


def sized_by(
    architecture: Architecture, observations: Sequence[Any], mask: Any = None
) -> Architecture:
    """The architecture that these observations fit. If they are malformed, reading them says so."""
    layout, space = architecture.set_layout, architecture.deployed.observation_space
    if not layout.sets:
        return architecture
    rows, counts, leaves = [own.rows for own in layout.sets], [], leaves_of(space)
    with suppress(CanterError, TypeError, LookupError):
        values = [split(space, observation) for observation in observations]
        for own in layout.sets:
            index = own.leaves[0][0]
            given = (each[index] for each in values)
            counts.append(max((length_of(leaves[index], value) for value in given), default=0))
    if len(counts) < len(rows) or not len(observations):
        return architecture
    for place, (own, count) in enumerate(zip(layout.sets, counts, strict=True)):
        if count > (most := room_in(own, MOST_ROWS)):
            raise too_many(own.name, count, most)
        # Canter's own padding doubles, so that a few sizes serve for all.
        doubled = 1 << (count - 1).bit_length() if count > own.rows else own.rows
        rows[place] = doubled if own.is_packed else count or own.rows
    if (pointer := layout.pointer) and layout.sets[pointer.target].is_packed:
        pointed = max(pointer.rows, counts[pointer.target])
        inside = [values[0][index] for index, _ in architecture.observations.mask_parts]
        if inside or mask is not None:  # It shows how many values this task's action has.
            with suppress(TypeError, ValueError):
                size = sum(map(np.size, inside)) or len(mask)
                pointed = max(pointed, size - pointer.choice_values + pointer.rows)
        rows[pointer.target] = max(rows[pointer.target], min(pointed, MOST_ROWS))
        return architecture.resized(rows, min(pointed, MOST_ROWS))
    return architecture.resized(rows)
