"""The recurrent cells: against their equations in float64, and their kernels against JAX."""

import jax
import numpy as np
import pytest
from scipy.special import expit

from canter.native import library
from canter.native.matmul import PLAIN, MatmulBackend
from canter.policy.blocks.cells import CELLS, run_cell


def arrays_for(kind, steps, sequences, units):
    rng, cell, rows = np.random.default_rng(units), CELLS[kind], steps * sequences
    restarts = rng.random((steps, sequences)) < 0.2
    restarts[0] = True
    return (
        rng.standard_normal((rows, cell.gates * units), np.float32),
        rng.standard_normal((units, cell.gates * units), np.float32) / np.float32(units**0.5),
        rng.standard_normal((rows, cell.floats_per_unit * units), np.float32),
        restarts,
    )


def by_the_book(kind, x, weight, state):
    x, weight = np.split(x, CELLS[kind].gates), np.split(weight, CELLS[kind].gates, axis=1)
    if kind == "gru":
        z, r = expit(x[0] + state @ weight[0]), expit(x[1] + state @ weight[1])
        return z * state + (1 - z) * np.tanh(x[2] + r * (state @ weight[2]))
    h, c = np.split(state, 2)
    f, i, o, g = (own + h @ recurrent for own, recurrent in zip(x, weight, strict=True))
    c = expit(f) * c + expit(i) * np.tanh(g)
    return np.concatenate([expit(o) * np.tanh(c), c])


@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_cells_follow_their_equations_and_restart(kind):
    x, weight, stored, restarts = arrays_for(kind, 7, 3, 5)
    wanted = []
    for row, restart in enumerate(restarts.reshape(-1)):
        before = np.float64(stored[row]) if restart else wanted[row - 3]
        wanted.append(by_the_book(kind, x[row], weight, before))
    assert np.allclose(run_cell(kind, PLAIN, x, weight, stored, restarts), wanted, atol=1e-5)
    assert np.allclose(run_cell(kind, PLAIN, x, weight, stored, None)[:3], wanted[:3], atol=1e-5)


@pytest.mark.parametrize("kind", CELLS)
@pytest.mark.parametrize("shape", [(1, 1, 1), (6, 11, 21), (3, 4, 144)])
def test_kernels_give_jax_s_states_and_gradients(kind, shape):
    *arrays, restarts = arrays_for(kind, *shape)
    direction = np.random.default_rng(0).standard_normal(arrays[2].shape, np.float32)

    def results(arithmetic):
        states, back = jax.vjp(lambda *own: run_cell(kind, arithmetic, *own, restarts), *arrays)
        return states, *back(direction)

    wanted = jax.jit(results, static_argnums=0)(PLAIN)
    for name in library.supported():
        found = jax.jit(results, static_argnums=0)(MatmulBackend(name))
        for own, other in zip(found, wanted, strict=True):
            assert np.allclose(own, other, atol=2e-5)
        # Acting, on NumPy and a row at a time, gives the very bits that learning does.
        x, weight, stored = arrays
        assert (
            run_cell(kind, MatmulBackend(name), x[:1], weight, stored[:1], None) == found[0][:1]
        ).all()
