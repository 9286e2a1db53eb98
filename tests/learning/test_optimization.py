import jax
import numpy as np
import pytest
from support import with_and_without_kernels

from canter.learning import minibatches
from canter.learning.optimization import (
    Optimizer,
    Packed,
    scheduled,
)
from canter.learning.pieces import map_in_pieces, mean_in_pieces


def test_packing_keeps_every_array():
    parameters = {"b": np.arange(6.0).reshape(2, 3), "a": np.float64([7, 8])}
    np.testing.assert_equal(Packed.of(parameters).unpack(), parameters)


@pytest.mark.parametrize(("limit", "expected"), [(1.0, 0.2), (9.0, 1), (None, 1)])
@with_and_without_kernels
def test_gradients_are_clipped_by_their_joint_norm(limit, expected, instruction_set):
    gradients = {"a": np.float32([3])}, {"b": np.float32([4])}
    adam = Optimizer("adam")
    networks = [adam.init(gradient, instruction_set) for gradient in gradients]
    moved = jax.jit(adam.step_together)(networks, gradients, (0.1, 0.5), limit)
    means = [network.optimizer_state.mu[0] for network in moved]  # A tenth of the first gradient.
    assert means == pytest.approx([0.3 * expected, 0.4 * expected])
    assert [network.parameters.vector[0] for network in moved] == pytest.approx([2.9, 3.5], 1e-4)


@with_and_without_kernels
def test_a_target_moves_its_share_of_the_way_and_leaves_its_source(instruction_set):
    target, source = (
        Packed.of({"w": np.float32(own)}, instruction_set) for own in ([0, 8], [4, 0])
    )
    moved, before = jax.jit(lambda target: (target.towards(source, 0.25), target))(target)
    assert (moved.vector.tolist(), before.vector.tolist()) == ([1, 6], [0, 8])


# Gradients 1, then 3. Adam: m̂ = 0.39 / 0.19 and v̂ = 0.009999 / 0.001999 at the second step.
# RMSprop: v̂ = 0.0999 / 0.0199.
@pytest.mark.parametrize(("name", "second"), [("adam", 0.917781), ("rmsprop", 1.338952)])
@with_and_without_kernels
def test_two_steps_of_each_optimizer(name, second, instruction_set):
    optimizer = Optimizer(name)
    network = optimizer.init({"w": np.float32([0])}, instruction_set)
    for gradient, limit in ((1, None), (6, 3.0)):
        network = jax.jit(optimizer.step)(network, {"w": np.float32([gradient])}, 0.1, limit)
    assert network.parameters.vector[0] == pytest.approx(-0.1 * (1 + second), rel=1e-4)


def test_schedules():
    assert [scheduled(4.0, "linear", progress) for progress in (0, 0.25, 1.1)] == [4, 3, 0]
    assert scheduled(4.0, "constant", 0.5) == 4


@pytest.mark.parametrize("shuffle", [minibatches._by_swapping, minibatches._by_sorting])
def test_all_orders_are_equally_likely(shuffle):
    draws = np.random.default_rng(0).integers(2**32, size=(24_000, 4), dtype=np.uint32)
    orders, counts = np.unique(jax.jit(shuffle)(draws), axis=0, return_counts=True)
    assert (np.sort(orders) == np.arange(4)).all()
    assert counts == pytest.approx([1000] * 24, rel=0.12)


@pytest.mark.parametrize("size", [5, 100, 101, 256])
def test_working_in_pieces_changes_no_result(size):
    mean = mean_in_pieces(lambda rows: {"mean": rows.mean()}, np.arange(size, dtype=np.float32))
    assert mean["mean"] == pytest.approx((size - 1) / 2)
    assert map_in_pieces(lambda rows: -rows, np.arange(size)).tolist() == list(range(0, -size, -1))
