"""Recurrent cells, and how they run along sequences, on NumPy and on JAX.

A cell takes `inputs`, which are x W + b for all of its gates side by side, and its last output h,
which it multiplies by `weight`. Its state is one row for each agent, and starts with h.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from canter.native.matmul import MatmulBackend
from canter.policy.arrays import Array, join, namespace
from canter.policy.blocks.stacks import sigmoid


def _gru(inputs: Array, weight: Array, state: Array) -> Array:
    """Cho et al. 2014, with the reset gate applied after the product, as in cuDNN."""
    units, recalled = len(weight), state.dot(weight)
    gates = sigmoid(inputs[:, : 2 * units] + recalled[:, : 2 * units])
    keep, reset = gates[:, :units], gates[:, units:]
    new = namespace(state).tanh(inputs[:, 2 * units :] + reset * recalled[:, 2 * units :])
    return new + keep * (state - new)


def _lstm(inputs: Array, weight: Array, state: Array) -> Array:
    """Hochreiter and Schmidhuber 1997, with a forget gate. The state is h and then c."""
    xp, units = namespace(state), len(weight)
    sums = inputs + state[:, :units].dot(weight)
    gates = sigmoid(sums[:, : 3 * units])
    keep, write, show = (gates[:, start : start + units] for start in range(0, 3 * units, units))
    content = keep * state[:, units:] + write * xp.tanh(sums[:, 3 * units :])
    return join([show * xp.tanh(content), content])


class Cell(NamedTuple):
    step: Callable[[Array, Array, Array], Array]
    gates: int  # The first is always the one that keeps the state.
    floats_per_unit: int  # Of its state.


CELLS = {"gru": Cell(_gru, 3, 1), "lstm": Cell(_lstm, 4, 2)}


def run_cell(
    kind: str,
    arithmetic: MatmulBackend,
    inputs: Array,
    weight: Array,
    stored: Array,
    restarts: Array | None,
) -> Array:
    """The state after each row. Without `restarts`, each row starts from its `stored` state.

    With `restarts` of [T, S], the rows are T steps of S sequences, one step after another. A row
    starts from its stored state where it restarts, and otherwise from the row before it in time.
    """
    if arithmetic.instruction_set and len(stored):
        restarts = np.ones((1, len(stored)), bool) if restarts is None else restarts
        return arithmetic.run_cell(kind, inputs, weight, stored, restarts)
    step = CELLS[kind].step
    if restarts is None:
        return step(inputs, weight, stored)
    from jax import lax  # Only learning has sequences.

    def advance(state: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        own_inputs, own_stored, restart = row
        state = step(own_inputs, weight, namespace(state).where(restart, own_stored, state))
        return state, state

    rows = tuple(part.reshape(*restarts.shape, -1) for part in (inputs, stored, restarts))
    return lax.scan(advance, rows[1][0], rows)[1].reshape(stored.shape)
